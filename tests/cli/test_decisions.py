"""From a fitted model to a decision: evaluate, thresholds, intervals, suggest and distill."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabaug
from tabaug.recipes import distill
from tests.cli.running import QUICK, run, succeed


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": [f"00{i}" for i in range(400)], "x": rng.normal(size=400).round(4)})
    rows["plan"] = rng.choice(["free", "paid"], 400)
    return rows.assign(y=np.where(rows.x + rng.normal(0, 0.3, 400) > 1.8, "fraud", "ok"))


def fit(rows, flags="", sep=","):
    rows.to_csv("t.csv", index=False, sep=sep)
    out, _ = succeed(f"fit t.csv --target y --drop id --out m --finetune-epochs 9 {QUICK} {flags}")
    return tabaug.load("m"), out


def output(line):
    return pd.read_csv(io.StringIO(succeed(line)[0]), dtype={"id": str})


def refusal(line):
    status, _, err = run(line)
    assert status == 2
    return err


def test_evaluate_prints_the_estimators_scores_and_leaves_out_rows_without_a_label(rows):
    model, out = fit(rows, "--positive fraud")
    assert "\nValidation average precision for 'fraud': " in out
    rows.assign(y=rows.y.str.upper().mask(rows.index < 9)).to_csv("new.csv", index=False)
    out, err = succeed("evaluate m new.csv --json --report r.html")
    assert json.loads(out) == pytest.approx(model.evaluate(rows[9:], rows.y[9:], pos_label="fraud"))
    assert "9 of 400 rows have an empty target" in err and "warning" not in err
    assert "On test rows: y" in Path("r.html").read_text("utf-8")
    rows[rows.y == "ok"].to_csv("new.csv", index=False)
    assert json.loads(succeed("evaluate m new.csv --json")[0])["auc"] is None
    assert succeed("evaluate m new.csv")[0].startswith("Test accuracy: ")


def test_evaluate_names_what_a_test_file_lacks_or_has_too_much(rows):
    fit(rows)
    for new, cause in [
        (rows.drop(columns="y"), "no column 'y'"),
        (rows.assign(y=""), "No row has a value in 'y'"),
        (rows.replace({"y": {"ok": "maybe"}}), "training rows lack: 'maybe'"),
    ]:
        new.to_csv("new.csv", index=False)
        assert cause in refusal("evaluate m new.csv")
    assert "also uses that file" in refusal("evaluate m t.csv --report t.csv")


def test_a_target_is_read_as_in_training_and_may_have_another_name(rows):
    amounts = (5000 + 1000 * rows.x).round()
    rows = rows.drop(columns="x").assign(y=amounts.map("{:,.0f}".format).str.replace(",", "."))
    model, _ = fit(rows, "--decimal ,")
    expected = pytest.approx(model.evaluate(rows, amounts))
    assert json.loads(succeed("evaluate m t.csv --json")[0]) == expected
    rows.rename(columns={"y": "true"}).to_csv("new.csv", index=False)
    assert json.loads(succeed("evaluate m new.csv --json --target true")[0]) == expected


@pytest.mark.parametrize("marker, flags", [("-999", "--missing-labels -999"), ("NA", "")])
def test_what_meant_no_label_in_training_does_later(rows, marker, flags):
    model, _ = fit(rows.assign(y=rows.x.astype(str).mask(rows.index >= 370, marker)), flags)
    expected = pytest.approx(model.evaluate(rows[:370], rows.x[:370]))
    assert json.loads(succeed("evaluate m t.csv --json")[0]) == expected
    assert set(output("suggest m t.csv").id) == set(rows.id[370:])


def test_a_model_from_arrays_is_told_its_target(rows):
    model = tabaug.TabAugRegressor(method=None, finetune_epochs=1)
    model.fit(rows[["x"]].to_numpy(), 2 * rows.x.to_numpy()).save("m")
    pd.concat([rows.x, (2 * rows.x)[:390]], axis=1).to_csv("t.csv", index=False, header=False)
    assert "with --target" in refusal("evaluate m t.csv")
    assert "Test RMSE" in succeed("evaluate m t.csv --target y --no-header")[0]
    assert "reads as an input" in refusal("evaluate m t.csv --target 0")


def test_a_threshold_moves_the_cut_for_the_positive_class(rows):
    fit(rows)
    found = output("predict m t.csv --threshold 0.1 --positive fraud")
    assert ((found.prediction == "fraud") == (found.proba_fraud >= 0.1)).all()
    found = output("predict m t.csv --threshold 0.95")
    assert ((found.prediction == "ok") == (found.proba_ok >= 0.95)).all()
    assert found.prediction.nunique() == 2
    assert "from 0 to 1" in refusal("predict m t.csv --threshold 25")
    assert "predicts classes" in refusal("predict m t.csv --interval 0.9")


def test_an_interval_stands_beside_the_prediction(rows):
    model, _ = fit(rows := rows.assign(y=3 * rows.x))
    assert "Wrote 400 rows" in succeed("predict m t.csv --interval 0.8 --out p.csv")[1]
    found = pd.read_csv("p.csv")
    np.testing.assert_allclose(found[["lower", "upper"]], model.predict_interval(rows, 0.8))
    np.testing.assert_allclose(found.prediction, model.predict(rows))
    assert "between 0 and 1" in refusal("predict m t.csv --interval 0")
    assert "has a quantity" in refusal("predict m t.csv --threshold 0.5")


def test_suggest_writes_whole_unlabelled_rows_with_room_for_the_label(rows):
    model, _ = fit(rows.assign(y=rows.y.mask(rows.index >= 300)))
    expected = rows[300:].iloc[model.suggest_labels(rows[300:], 5)].reset_index(drop=True)
    rows[300:].drop(columns="y").to_parquet("pool.parquet")
    for pool in "t.csv", "pool.parquet":
        found = output(f"suggest m {pool} -n 5")
        assert found.pop("y").isna().all() and found.equals(expected.drop(columns="y"))
    assert "only 100 rows" in refusal("suggest m t.csv -n 101")
    rows[300:].drop(columns="y").to_csv("pool.csv", sep=";", decimal=",", index=False)
    succeed("suggest m pool.csv -n 5 --out ask.csv")
    assert pd.read_csv("ask.csv", sep=";", decimal=",").x.equals(expected.x)


def test_distill_says_what_it_lost_and_its_model_reads_the_same_files(rows, monkeypatch):
    monkeypatch.setattr(distill, "N_ROWS", (10_000, 10_000))
    monkeypatch.setattr(distill, "STEPS", 200)
    fit(rows)
    out, _ = succeed("distill m t.csv --out small --d-model 16")
    holdout_count = len(rows[["x", "plan"]].drop_duplicates()) // 10
    assert (
        f"On {holdout_count} rows that it did not learn from" in out
        and "Expect its log loss" in out
    )
    large, small = (output(f"predict {name} t.csv") for name in ("m", "small"))
    assert (large.proba_ok - small.proba_ok).abs().mean() < 0.02
    succeed("evaluate small t.csv --report r.html")
    succeed(f"pretrain t.csv --out e {QUICK}")
    assert all("is an encoder" in refusal(f"{c} e t.csv") for c in ("evaluate", "distill --out s"))
