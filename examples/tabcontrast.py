"""TabContrast in two steps: pretrain and save an encoder, then fine-tune it on a few labels."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tabaug

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

encoder = tabaug.TabAugEncoder(
    method="tabcontrast", n_subsets=4, n_clusters=10, pretrain_epochs=50, random_state=0
)
encoder.fit(X_train).save("digits.tabaug")
print("Embeddings:", encoder.transform(X_test).shape)

model = tabaug.TabAugClassifier(encoder="digits.tabaug", random_state=0)
model.fit(X_train[:200], y_train[:200])
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")
