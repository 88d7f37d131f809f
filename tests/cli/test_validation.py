import io

import numpy as np
import pandas as pd
import pytest

import tabaug
from tests.cli.running import QUICK, run, succeed

FIT = f"fit t.csv --out m {QUICK} --finetune-epochs 3"


@pytest.fixture(autouse=True)
def table(in_empty_folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200).round(4)
    table = pd.DataFrame(
        {
            "row": range(200),
            "who": rng.integers(40, size=200),
            "day": pd.date_range("2024", periods=200).strftime("%d/%m/%Y"),
            "x": x,
            "up": np.where(x > 0, "007", "010"),
            "big": np.where(abs(x) > 1, "yes", "no"),
            "twice": 2 * x,
        }
    )
    table.to_csv("t.csv", index=False)
    return table


def features():
    return tabaug.load("m").feature_names_in_.tolist()


def test_it_says_what_a_random_split_estimates_and_names_a_repeated_identifier():
    err = succeed(f"{FIT} --target up --drop row who day big twice")[1]
    assert "held out at random" in err and err.count("--group") == 1 and "--group who" in err


def test_a_group_is_no_feature_and_a_time_is_one():
    assert "new values of 'who'" in succeed(f"{FIT} --target up --group who")[1]
    assert "who" not in features()
    assert "latest rows by 'day'" in succeed(f"{FIT} --target up --time day")[1]
    assert (
        "day" in features() and "backtest-finetune" in tabaug.load("m").history_["stage"].tolist()
    )
    succeed(f"{FIT} --target up --time day --drop day")
    assert "day" not in features()


@pytest.mark.parametrize("target", ["up", "twice"])
def test_a_validation_file_is_read_as_the_training_file_was(table, target):
    table[:150].to_csv("t.csv", index=False)
    later = table[150:].assign(up=table["up"].astype(int))
    later.assign(**{target: later[target].mask(later.index == 150)}).to_csv(
        "v.csv", sep=";", decimal=",", index=False
    )
    succeed(f"{FIT} --target {target} --validation v.csv")
    model, rows = tabaug.load("m"), table[151:]
    found = model.predict(rows)
    score = (
        np.mean(found == rows["up"])
        if target == "up"
        else np.mean((found - rows["twice"]) ** 2) ** 0.5
    )
    assert model.validation_score_ == pytest.approx(score, rel=1e-4)


def test_several_targets(table):
    out = succeed(f"{FIT} --target up big --report r.html")[0]
    assert "AUC of 'up': " in out and "AUC of 'big': " in out
    found = pd.read_csv(io.StringIO(succeed("predict m t.csv")[0]), dtype=str)
    names = "prediction_up proba_up_007 proba_up_010 prediction_big proba_big_no proba_big_yes"
    assert found.columns.tolist() == names.split()
    assert (
        found.filter(like="prediction").to_numpy().tolist()
        == tabaug.load("m").predict(table).tolist()
    )
    succeed(f"fit --out m {QUICK} --finetune-epochs 1 --target x twice t.csv")
    assert succeed("predict m t.csv")[0].startswith("prediction_x,prediction_twice\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target up twice", "'up' holds classes, and 'twice' a quantity"),
        ("--target up up", "also named by --target"),
        ("--target up --group up", "also named by --group"),
        ("--target up --group nope", "no column 'nope'"),
        ("--target up --group big", "2 groups, and the 5 folds"),
        ("--target up --time big", "--time needs dates or numbers"),
        ("--target up --validation m", "cannot write m"),
    ],
)
def test_bad_flags_are_refused(flags, message):
    status, _, err = run(f"{FIT} {flags}")
    assert status == 2 and message in err
