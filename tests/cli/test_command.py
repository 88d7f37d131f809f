import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tabaug
from tabaug.cli.parser import build_parser, settings_given
from tabaug.io import read, stream
from tabaug.settings import FLAGS
from tests.cli.running import COMMAND, QUICK, run, succeed

TUNED = f"{QUICK} --finetune-epochs 15 --learning-rate 0.01"


def customers():
    rng = np.random.default_rng(0)
    spend = rng.uniform(0, 100, 240).round(2)
    return pd.DataFrame(
        {
            "id": [f"{i:04}" for i in range(240)],
            "spend": spend,
            "plan": rng.choice(["007", "basic", "pro"], 240),
            "churn": np.where(spend > 50, "=yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A classifier from a file with semicolons and decimal commas, and what `fit` printed."""
    folder = tmp_path_factory.mktemp("trained")
    table = customers()
    table.loc[:19, "churn"] = " "
    table.to_csv(folder / "train.csv", sep=";", decimal=",", index=False)
    line = f"fit {folder}/train.csv --target churn --drop id --out {folder}/model {TUNED}"
    return folder / "model", *succeed(line)


@pytest.fixture(autouse=True)
def table(in_empty_folder):
    customers().to_csv("t.csv", index=False)
    return customers()


def test_help_loads_nothing_heavy():
    code = """if True:
        import sys, tabaug.cli
        try:
            tabaug.cli.main(["fit", "--help"])
        finally:
            assert not {"torch", "pandas", "numpy"} & set(sys.modules)
    """
    assert b"--pretrain-epochs" in subprocess.check_output([sys.executable, "-c", code])


def test_every_setting_is_a_flag_and_only_given_ones_are_passed():
    line = "fit t --target y --out m --method none --d-model 8 --ratio 0.5 --no-verbose"
    given = settings_given(build_parser().parse_args(line.split()))
    assert given == {"method": None, "d_model": 8, "ratio": 0.5, "verbose": False}
    text = subprocess.check_output([*COMMAND, "fit", "--help"], text=True)
    assert all(f"--{setting.name.replace('_', '-')}" in text for setting in FLAGS)


def test_inspect(table):
    report = json.loads(succeed("inspect t.csv --json --drop id")[0])
    assert report["rows"] == 240
    assert [(c["name"], c["kind"], c["missing"]) for c in report["columns"]] == [
        ("id", "ignored", 0),
        ("spend", "numeric", 0),
        ("plan", "categorical", 0),
        ("churn", "categorical", 0),
    ]
    assert report["columns"][1]["mean"] == pytest.approx(table["spend"].mean())
    assert "240 values: '0000'" in succeed("inspect t.csv --categorical id")[0]


def test_fit_says_what_it_did_and_ends_with_the_score(trained):
    path, out, err = trained
    model = tabaug.load(path)
    assert "classification of 'churn' into '=yes', 'no'" in err
    assert "20 of 240 rows have an empty target" in err and "\r" not in err
    assert model.history_["rows"].iloc[0] > 190
    assert model.validation_score_ > 0.85 > model.baseline_score_
    lead, *others = out.splitlines()[-4:]
    assert lead.startswith(f"Validation AUC: {model.validation_scores_['auc']:.4g}, against 0.5 ")
    assert others[-1].split()[:2] == ["accuracy", f"{model.validation_score_:.4g},"]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_predict_matches_the_library_row_for_row(trained, table, monkeypatch, name):
    monkeypatch.setattr(read, "CHUNK_CELLS", 16 * 100)
    table.to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False)
    succeed(f"predict {trained[0]} {name} --keep id --out p.parquet")
    result, model = pd.read_parquet("p.parquet"), tabaug.load(trained[0])
    assert result.columns.tolist() == ["id", "prediction", "proba_=yes", "proba_no"]
    assert result["id"].tolist() == table["id"].tolist()
    assert result["prediction"].tolist() == model.predict(table).tolist()
    assert_allclose(result.iloc[:, 2:], model.predict_proba(table), atol=1e-6)


def test_predict_prints_csv_in_which_a_label_is_no_formula(trained):
    result = pd.read_csv(io.StringIO(succeed(f"predict {trained[0]} t.csv")[0]))
    assert len(result) == 240 and set(result["prediction"]) == {"'=yes", "no"}


def test_embed(trained, table):
    succeed(f"embed {trained[0]} t.csv --out v.parquet")
    vectors = pd.read_parquet("v.parquet")
    assert vectors.columns[0] == "embedding_0"
    assert_allclose(vectors, tabaug.load(trained[0]).transform(table), atol=1e-5)


def test_regression_with_no_header_and_an_unlabelled_file(table):
    table[["spend", "plan"]].to_csv("more.csv", header=False, index=False)
    table[["spend", "plan"]].assign(y=1e9 + table["spend"]).to_csv(
        "t.csv", header=False, index=False
    )
    out, err = succeed(
        f"fit t.csv --no-header --target column_3 --unlabeled more.csv --out m {TUNED}"
    )
    assert "Task: regression" in err and "240 unlabelled rows" in err and "RMSE" in out
    result = pd.read_csv(io.StringIO(succeed("predict m more.csv")[0]))
    assert (result["prediction"] - 1e9 - table["spend"]).abs().mean() < 10


def test_a_grade_needs_a_task_and_comes_back_whole(table):
    table.assign(churn=[3, 4, 5, None] * 60).to_csv("t.csv", index=False)
    line = f"fit t.csv --target churn --out m {QUICK} --finetune-epochs 1"
    status, _, err = run(line)
    assert status == 2 and "--task" in err
    succeed(f"{line} --task classification")
    assert succeed("predict m t.csv")[0].startswith("prediction,proba_3,proba_4,proba_5\n")


def test_pretrain_then_fine_tune(table):
    table.assign(plan=["007", "1"] * 120).to_csv("t.csv", index=False)
    succeed(f"pretrain t.csv --drop id churn --categorical plan --out e {QUICK}")
    succeed(f"fit t.csv --target churn --drop id --encoder e --freeze-encoder --out m {TUNED}")
    assert succeed("embed m t.csv")[0] == succeed("embed e t.csv")[0]
    assert "is an encoder" in run("predict e t.csv")[2]
    assert "--drop plan" in run("fit t.csv --target plan --encoder e --out m")[2]


def test_a_model_trained_in_python_predicts_a_file(table):
    model = tabaug.TabAugRegressor(method=None, backbone="mlp", d_model=8, finetune_epochs=1)
    model.fit(table[["plan", "churn"]], table["spend"]).save("m")
    result = pd.read_csv(io.StringIO(succeed("predict m t.csv")[0]))
    assert_allclose(result["prediction"], model.predict(table), rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect absent.csv", "absent.csv: There is no such file"),
        ("inspect t.csv --drop nope", "no column 'nope'"),
        ("inspect t.csv --encoding nope", "no encoding named 'nope'"),
        ("fit t.csv --target Churn --out m", "no column 'Churn'. It has 'id', 'spend'"),
        ("fit t.csv --target churn --drop churn --out m", "also named by --drop"),
        ("fit t.csv --target churn --task regression --out m", "--task classification"),
        ("fit t.csv --target churn --out t.csv", "cannot write t.csv"),
        ("fit t.csv --target churn --out nowhere/m", "does not exist"),
        ("fit t.csv --target churn --out m --report m", "cannot write m"),
        ("fit t.csv --target churn --out m --batch-size 0", "batch_size must be"),
        ("pretrain t.csv --out t.csv", "cannot write t.csv"),
        ("predict t.csv t.csv", "t.csv"),
        ("predict MODEL t.csv --out t.csv", "cannot write t.csv"),
        ("predict MODEL t.csv --out p.txt", ".csv, .tsv or .parquet"),
        ("predict MODEL t.csv --out p.csv --keep nope", "no column 'nope'"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(trained, tmp_path, line, message):
    before = (tmp_path / "t.csv").read_bytes()
    status, out, err = run(line.replace("MODEL", str(trained[0])))
    assert (status, out) == (2, "") and message in err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_closed_pipe_is_quiet():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "inspect", "t.csv"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_ctrl_c_exits_cleanly_and_leaves_a_checkpoint_that_opens(tmp_path):
    line = f"pretrain t.csv --out e --checkpoint-dir saved {QUICK} --pretrain-epochs 1000000"
    with subprocess.Popen(
        [*COMMAND, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on its ignoring of Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("saved/[!.]*")):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        err = process.stderr.read()
    assert process.returncode == 130 and "Traceback" not in err
    assert not (tmp_path / "e").exists()
    succeed(f"{line} --max-time 0")
    assert tabaug.load("e").history_["rows"].sum() > 0


def test_fit_writes_a_report(tmp_path):
    succeed(f"fit t.csv --target churn --out m --report r.html {QUICK} --finetune-epochs 1")
    assert "spend" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["auto", "scarf"])
def test_unlabelled_rows_in_a_folder_are_streamed(method, monkeypatch):
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 300)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=3100), "plan": rng.choice(["a", "b"], 3100)})
    rows[:100].assign(y=rows.x > 0).to_csv("t.csv", index=False)
    Path("pool").mkdir()
    for part in range(3):
        own = rows[100 + 1000 * part :][:1000]
        own.assign(other=1)[["other", "plan", "x"]].to_parquet(f"pool/{part}.parquet")
    _, err = succeed(f"fit t.csv --target y --unlabeled pool --out m {QUICK} --method {method}")
    model = tabaug.load("m")
    assert "3,000 unlabelled rows" in err and model.history_["rows"].iloc[0] == 3000
    assert model.schema_.n_rows == 400 and model.score(rows, (rows.x > 0).astype(str)) > 0.85
    model.fit(rows[:100], rows.x[:100] > 0, X_unlabeled="pool")
    assert model.history_["rows"].iloc[0] == 3000
