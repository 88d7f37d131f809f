import numpy as np
import pandas as pd
import pytest

from bench import aside, default, trees


def test_stored_rows_from_other_code_do_not_count(tmp_path):
    rows = pd.DataFrame({"model": ["tabaug", "tabaug", "XGBoost"], "seed": [0, 1, 2]})
    rows.to_csv(tmp_path / "unstamped.csv", index=False)
    codes = [default.code_of("tabaug"), "#00000000", default.code_of("XGBoost")]
    rows.assign(code=codes).to_csv(tmp_path / "stamped.csv", index=False)
    assert default.stored(tmp_path / "stamped.csv")["seed"].tolist() == [0, 2]
    assert default.stored(tmp_path / "unstamped.csv").empty
    assert default.stored(tmp_path / "absent.csv").empty


def test_groups_and_times_keep_the_test_rows_apart(tmp_path):
    rows = pd.DataFrame({"target": np.arange(500.0), "idcode": np.arange(500) // 5})
    rows.assign(race=1, ind_code=2, occ_code=3).to_parquet(tmp_path / "nls_wages.parquet")
    rows.assign(date=pd.date_range("2020", periods=500)).to_parquet(
        tmp_path / "chicago_ridership.parquet"
    )
    grouped, timed = (
        aside.load(name, tmp_path, 50, 0) for name in ("nls_wages", "chicago_ridership")
    )
    assert not set(grouped.relations["groups"]) & set(grouped.test.y // 5)
    assert timed.train.y.max() < timed.test.y.min() and len(timed.unlabelled) == 350
    assert default.run(timed, "XGBoost")["error"] > 50


def test_the_report_gives_ratios_to_the_rivals_and_to_the_whole_recipe():
    errors = {"tabaug": 1.0, "CatBoost": 2.0, "XGBoost": 4.0, default.ALONE: 1.5}
    rows = [(n, "t", name, 0, error, 1.0) for n in (200, 0) for name, error in errors.items()]
    results = pd.DataFrame(rows, columns=[*default.KEY, "error", "seconds"])
    assert "| geometric mean | 0.5 | 0.5 | 0.25 | 0.25 |" in default.report(results)
    assert f"| {default.ALONE} | 1.5 | 1.5 | 1 | 1 |" in default.report(results)
    assert default.plot(results).axes[0].lines[-1].get_ydata() == pytest.approx([0.5, 0.5])


def test_the_race_times_and_scores_each_model(monkeypatch):
    monkeypatch.setattr(trees, "BULK_ROWS", 100)
    results = pd.DataFrame(trees.race("small:400", None, ["XGBoost"]))
    assert results["table"].tolist() == ["small, 400 x 16"]
    assert results["test loss"].item() < 0.69
    assert "| geometric mean | XGBoost |" in trees.report(results)
