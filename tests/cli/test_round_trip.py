"""The command's outputs lose nothing, and can be read again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.cli.running import QUICK, succeed

FIT = f"fit train.csv --out model {QUICK} --finetune-epochs 2"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_suggested_rows_get_their_original_predictions(rng):
    frame = pd.DataFrame(
        {
            "key": [f"row{index}" for index in range(60)],
            "change": rng.choice(["-13%x", "+ve", "'=a"], 60),
            "price": [f"{value}.200" for value in rng.integers(1, 99, 60)],
            "weight": [f"{value},125" for value in rng.integers(1, 9, 60)],
            "y": ["p", "n", None] * 20,
        },
        index=rng.permutation(60),
    )
    frame.to_csv("train.csv", sep=";")
    succeed(f"{FIT} --target y --decimal ,")
    succeed("predict model train.csv --keep key --out expected.csv")
    expected = pd.read_csv("expected.csv", index_col="key")["proba_p"]
    for name in "next.csv", "next.tsv", "next.parquet":
        succeed(f"suggest model train.csv -n 10 --out {name}")
        succeed(f"predict model {name} --keep key --out actual.csv")
        actual = pd.read_csv("actual.csv", index_col="key")["proba_p"]
        assert_allclose(actual, expected[actual.index], atol=1e-6)
    assert Path("next.csv").read_text().startswith(";key;change;")


@pytest.mark.parametrize("source", ["train.csv", "train.xlsx"])
def test_suggested_decimals_beside_integers_need_no_flag(source):
    frame = pd.DataFrame({"a": [1.375, 950] * 30, "y": ["p", "n", None] * 20}, dtype=object)
    frame.to_csv("train.csv", index=False)
    frame.to_excel("train.xlsx", index=False)
    succeed(f"{FIT.replace('train.csv', source)} --target y --decimal .")
    for name in "next.csv", "next.parquet":
        succeed(f"suggest model {source} -n 20 --out {name}")
        succeed(f"predict model {name} --keep a --out actual.csv")
        assert set(pd.read_csv("actual.csv")["a"]) == {1.375, 950}


def test_colliding_probability_names_are_joined_with_an_equals_sign(rng):
    targets = {"risk": ["low", "very_high"] * 30, "risk_very": rng.choice(["high", "no"], 60)}
    pd.DataFrame({"a": rng.normal(size=60)} | targets).to_csv("train.csv", index=False)
    succeed(f"{FIT} --target risk risk_very")
    succeed("predict model train.csv --out out.parquet")
    assert list(pd.read_parquet("out.parquet").filter(like="proba")) == [
        "proba_risk=low",
        "proba_risk=very_high",
        "proba_risk_very=high",
        "proba_risk_very=no",
    ]


@pytest.mark.parametrize("values", [["p", "n"], [0.5, 1.5, 2.25]])
def test_targets_that_share_no_row_are_all_learned(rng, values):
    frame = pd.DataFrame({name: rng.choice(values, 200) for name in "uv"})
    frame = frame.mask(np.eye(2, dtype=bool)[np.arange(200) % 2]).assign(a=rng.normal(size=200))
    frame.to_csv("train.csv", index=False)
    _, log = succeed(f"{FIT} --target u v")
    assert "empty target" not in log
    assert "undefined" not in succeed("evaluate model train.csv")[0]
    frame[::2][:20].to_csv("test.csv", index=False)
    output, _ = succeed("evaluate model test.csv --report report.html")
    assert "of 'v'" in output
