import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "plan": rng.choice(["free", "plus", "team"], 240),
            "id": [f"user{i}" for i in range(240)],
            "signal": rng.normal(size=240),
            "noise": rng.normal(size=240),
        }
    )


@pytest.fixture
def labels(table):
    return np.where(table["signal"] > 0.3, "leaves", "stays")


@pytest.fixture
def small():
    """Keywords for a fit that takes a moment and still learns `labels`."""
    sizes = {"d_model": 16, "n_layers": 2, "n_heads": 2, "pretrain_epochs": 2, "finetune_epochs": 8}
    return {"method": "scarf", **sizes, "learning_rate": 0.01, "random_state": 0}
