"""AGATa in a PyTorch loop of your own: a method is a module from a batch of rows to a loss."""

import torch
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from tabaug.methods import Agata
from tabaug.nn import Transformer
from tabaug.tables import Schema

X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
schema = Schema.fit(X_train)
train, test = (torch.from_numpy(schema.transform(table)) for table in (X_train, X_test))

torch.manual_seed(0)
backbone = Transformer(schema.layout, d_model=32, n_layers=2, n_heads=4)
method = Agata(backbone)
optimizer = torch.optim.AdamW(method.parameters())
for epoch in range(1, 41):
    for rows in torch.randperm(len(train)).chunk(2):
        loss = method(train[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch % 10 == 0:
        print(f"Epoch {epoch}: loss {loss.item():.3f}")

backbone.eval()
with torch.no_grad():
    probe = LogisticRegression(max_iter=1000).fit(backbone(train).numpy(), y_train)
    print(f"Test accuracy: {probe.score(backbone(test).numpy(), y_test):.3f}")
