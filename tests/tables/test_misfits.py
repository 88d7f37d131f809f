import numpy as np
import pandas as pd
import pytest

from tabaug import TabAugEncoder
from tabaug.cli import apply, main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "complete": RNG.normal(size=100),
        "sparse": np.where(np.arange(100) % 5, RNG.normal(size=100), np.nan),
        "plan": ["free", "paid"] * 50,
    }
)


@pytest.fixture(scope="module")
def encoder():
    return TabAugEncoder(pretrain_epochs=0, verbose=False).fit(TABLE)


@pytest.mark.parametrize(("row_count", "missing_count"), [(1, 1), (100, 1), (100, 100)])
def test_missing_number_unseen_in_training_warns_once(encoder, recwarn, row_count, missing_count):
    table = TABLE[:row_count]
    encoder.transform(table.assign(complete=table["complete"].mask(table.index < missing_count)))
    assert ["'complete'" in str(warning.message) for warning in recwarn] == [True]


def test_missing_category_or_number_seen_in_training_does_not_warn(encoder, recwarn):
    encoder.transform(TABLE.assign(plan=[None, *TABLE["plan"][1:]]))
    assert not recwarn


def test_command_warns_once_for_all_chunks(encoder, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(apply, "_OUTPUT_CELLS", 10 * encoder.transform(TABLE).shape[1])
    encoder.save("model")
    TABLE.assign(complete=TABLE["sparse"]).to_parquet("rows.parquet")
    assert not main(["embed", "model", "rows.parquet", "--out=embeddings.parquet"])
    assert capsys.readouterr().err.count("'complete'") == 1


def test_dropped_categories_are_no_drift(recwarn):
    table = pd.DataFrame({"customer": [f"c{index}" for index in RNG.integers(250, size=600)]})
    TabAugEncoder(pretrain_epochs=0, verbose=False).fit(table[:300]).transform(table[300:])
    assert not recwarn


def test_separate_unknown_code_counts_as_drift():
    values = [*"abcdefghijklmn"] * 20 + ["single", None]
    encoder = TabAugEncoder(pretrain_epochs=0, verbose=False).fit(pd.DataFrame({"x": values}))
    assert encoder.schema_.columns[0].unknown_code
    with pytest.warns(UserWarning, match="100% of its cells are unknown"):
        encoder.transform(pd.DataFrame({"x": ["new"] * 50}))
