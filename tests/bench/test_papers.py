import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("xgboost")
ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))  # bench/ is not installed

from bench.papers import claims, data, plan, report, results, runs, study  # noqa: E402
from bench.papers.__main__ import main  # noqa: E402
from tabaug import TabAugClassifier, TabAugEncoder  # noqa: E402

TINY = plan.Study(("adult",), seeds=1, pretrain_rows=100, finetune_rows=20)


@pytest.fixture
def tables(tmp_path):
    """200 rows whose class is the sign of `a`. The last 50 are the test rows."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    frame.a += np.sign(frame.a)
    frame["kind"] = ["x", "y"] * 100
    frame.assign(MedHouseVal=3 * frame.a).to_parquet(tmp_path / "california.parquet")
    income, split = np.where(frame.a > 0, "high", "low"), ["train"] * 150 + ["test"] * 50
    frame.assign(income=income, split=split).to_parquet(tmp_path / "adult.parquet")
    frame.assign(**{"class": income}).to_parquet(tmp_path / "higgs_small.parquet")
    return tmp_path


def only(monkeypatch, *models):
    monkeypatch.setitem(plan.MODELS, "agata", models)


def rows_of(scores, study="agata", table="churn", metric="accuracy", labels=1.0):
    common = {"study": study, "table": table, "metric": metric, "labels": labels, "cpu_seconds": 1}
    return pd.DataFrame(
        common | {"model": model, "seed": seed, "score": score}
        for model, seeds in scores.items()
        for seed, score in enumerate(seeds)
    )


def test_a_table_keeps_its_own_test_rows(tables):
    split = data.split("adult", tables, seed=0)
    assert list(split.test.X.index) == list(range(150, 200))
    assert sorted([*split.train.X.index, *split.validation.X.index]) == list(range(150))
    assert list(split.train.X) == ["a", "b", "c", "kind"]


def test_other_tables_are_split_64_16_20(tables):
    parts = data.split("california", tables, seed=0)[:3]
    assert [len(part.y) for part in parts] == [128, 32, 40]
    assert len({row for part in parts for row in part.X.index}) == 200


def test_openml_rows_are_split_by_position(monkeypatch):
    def fetch(data_id, **options):
        assert data_id == 554
        return pd.DataFrame({"pixel": range(10_010)}), pd.Series(
            ["7", "1"] * 5005, dtype="category"
        )

    monkeypatch.setattr(data, "fetch_openml", fetch)
    test = data.split("mnist", None, seed=0).test
    assert test.X.pixel.tolist() == list(range(10, 10_010))
    assert test.y[:2].tolist() == [1, 0]


def test_models_learn_from_the_dtypes_that_openml_gives(tables, monkeypatch):
    """It takes out the target and any row identifier, and reads "?" as missing in every dtype."""
    X = pd.read_parquet(tables / "adult.parquet").drop(columns="split")
    y = X.pop("income").astype("category").rename("a name of its own")
    X = X.assign(b=X.b.round().astype("Int64"), kind=X.kind.astype("category"))
    X.loc[::7, ["b", "c", "kind"]] = None
    fetch = create_autospec(data.fetch_openml, return_value=(X, y))
    monkeypatch.setattr(data, "fetch_openml", fetch)
    only(monkeypatch, "MLP", *plan.CLASSICAL)
    monkeypatch.setitem(plan.FEW_LABELS, "agata", ())
    runs.run({"agata": replace(TINY, tables=("otto",), finetune_rows=2000)}, None, tables / "out")
    fetch.assert_called_once_with(data_id=45548, return_X_y=True, as_frame=True)
    assert (results.read(tables / "out").score > 0.9).tolist() == [True] * 4


def test_label_shares_keep_every_class_and_are_nested():
    y = np.array([0] * 190 + [1] * 10)
    few, more = (data.is_labelled(y, share, regression=False) for share in (0.01, 0.2))
    assert np.bincount(y[few]).tolist() == [2, 1]
    assert np.bincount(y[more]).tolist() == [38, 2]
    assert more[few].all()


def test_one_encoder_serves_all_shares_and_no_fit_sees_test_rows(tables, monkeypatch):
    only(monkeypatch, "AGATa", "MLP")
    seen = {TabAugEncoder: [], TabAugClassifier: []}
    for kind in seen:

        def fit(self, *args, original=kind.fit, **options):
            frames = [v for v in (*args, *options.values()) if isinstance(v, pd.DataFrame)]
            seen[type(self)].append({row for frame in frames for row in frame.index})
            return original(self, *args, **options)

        monkeypatch.setattr(kind, "fit", fit)
    runs.run({"agata": TINY}, tables, tables / "out")
    assert seen[TabAugEncoder] == [set(data.split("adult", tables, 0).train.X.index)]
    assert len(seen[TabAugClassifier]) == 8
    assert set().union(*seen[TabAugClassifier]) == set(range(150))


def test_a_resumed_run_gives_the_same_rows(tables, monkeypatch):
    only(monkeypatch, "SCARF")
    studies, path = {"agata": replace(TINY, tables=("california",))}, tables / "out"
    runs.run(studies, tables, path)
    whole = results.read(path)
    whole[:2].to_csv(path / "agata-california.csv", index=False)
    runs.run(studies, tables, path)
    pd.testing.assert_frame_equal(
        *(r.drop(columns="cpu_seconds") for r in (whole, results.read(path)))
    )
    assert json.loads(whole.settings[0])["pretrain_epochs"] == 1
    with pytest.raises(ValueError, match="other settings"):
        runs.run({"agata": replace(studies["agata"], pretrain_rows=999)}, tables, path)


def test_each_variant_runs_and_learns_something_of_its_own(tables, monkeypatch):
    monkeypatch.setattr(study, "FEW", 40)
    monkeypatch.setattr(plan, "FEW", 40)
    study.run(replace(TINY, finetune_rows=200, transformer=(8, 2, 2)), tables, tables / "out")
    rows = results.read(tables / "out")
    assert rows.groupby("labels").size().to_dict() == dict.fromkeys(
        [1, 40], len(plan.MODELS["variants"])
    )
    assert rows.error.between(0, 1).all() and rows.error.nunique() > 8


def test_classical_models_learn_both_tasks(tables, monkeypatch):
    only(monkeypatch, *plan.CLASSICAL)
    monkeypatch.setitem(plan.FEW_LABELS, "agata", ())
    runs.run({"agata": replace(TINY, tables=("adult", "california"))}, tables, tables / "out")
    scores = results.read(tables / "out").groupby("metric").score
    assert scores.size().tolist() == [3, 3]
    assert scores.min()["accuracy"] > 0.95
    assert scores.max()["rmse"] < 1.5  # the target's deviation is over 5


def test_neighbour_agreement():
    y = np.repeat([0, 1], 16)
    assert runs.neighbour_agreement((100.0 * y)[:, None], y) == 1
    assert runs.neighbour_agreement((100.0 * y)[:, None], np.arange(32) % 2) == pytest.approx(
        7 / 15
    )


def test_jobs_go_seed_by_seed_and_cover_the_published_figures():
    seeds = [job.seed for job in plan.jobs(plan.PROFILES["quick"])]
    assert seeds == sorted(seeds)
    planned = {(job.study, job.model, job.table) for job in plan.jobs(plan.PROFILES["full"])}
    assert set(results.published().stack().dropna().index) <= planned


def test_tallies_pair_the_seeds_and_know_that_less_error_is_better():
    rows = pd.concat(
        [
            rows_of({"AGATa": [0.7, 0.8, 0.9], "Reverse": [0.69, 0.789, 0.891]}),
            rows_of({"AGATa": [0.7, 0.9], "Reverse": [0.7]}, table="phoneme"),
            rows_of({"AGATa": [5, 6, 7], "Reverse": [6, 4, 6]}, table="year", metric="rmse"),
        ]
    )
    tallies = claims.claims(rows)
    assert tallies["AGATa beats Reverse"] == (
        "ahead in 1 of 3 (1 clearly), tied in 1, behind in 1 (0 clearly)"
    )
    assert tallies["TabContrast beats SCARF"] == "not run"


def test_report_fills_the_page_and_keeps_its_prose(tables, monkeypatch):
    page, folder = tables / "reproductions.md", tables / "results" / "quick"
    shutil.copy(ROOT / "docs" / page.name, page)
    prose = report.MARKED.sub("", page.read_text(encoding="utf-8"))
    monkeypatch.setitem(plan.MODELS, "tsne", ("AGATa",))
    runs.run({"tsne": replace(TINY, tables=("higgs_small",))}, tables, folder)
    own = rows_of({"Reverse": [0.7], "Ratio 0.2": [0.8]}), rows_of({"AGATa": [0.6]}, labels=0.2)
    pd.concat(own).to_csv(folder / "agata-churn.csv", index=False)
    lent = rows_of({"AGATa": [0.80, 0.82, 0.84], "Random columns": [0.6, 0.64, 0.68]}, "variants")
    lent.assign(error=1 - lent.score).to_csv(folder / "variants-churn.csv", index=False)
    main(["report", "--docs", str(tables), "--results", str(folder.parent)])
    text = page.read_text(encoding="utf-8")
    assert "| churn | 0.820 ± 0.020 *(0.879)* | 0.700 n=1 *(0.850)* | *(0.876)* |" in text
    assert "| churn | 0.500 |" in text and "| Tables won | **1 of 1** |" in text
    assert report.MARKED.sub("", text) == prose
    plots = {path.stem for path in (tables / "plots").iterdir()}
    assert plots == {"agata-ratio", "agata-labels", "agata-tsne"}


def test_a_missing_file_is_refused_before_any_run(tables, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["tabcontrast", "--data", str(tables), "--results", str(tables / "results")])
    assert "no Parquet file for ['mnist']" in capsys.readouterr().err
    assert not (tables / "results").exists()
