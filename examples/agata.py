"""AGATa from start to end: pretrain on every row, fine-tune on a few labels, explain and save."""

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import tabaug

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
X_few, X_rest, y_few, _ = train_test_split(X_train, y_train, train_size=100, random_state=0)

model = tabaug.TabAugClassifier(
    method="agata", d_model=32, n_layers=2, n_heads=4, pretrain_epochs=30, random_state=0
)
model.fit(X_few, y_few, X_unlabeled=X_rest)
model.save("agata.tabaug")

model = tabaug.load("agata.tabaug")
columns = {
    "importance": model.feature_importances_,
    "attention": model.attention_scores(X_test).mean(),
    "corrupted": model.corruption_rates_,
}
print(pd.DataFrame(columns).nlargest(5, "importance").round(3))
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")
