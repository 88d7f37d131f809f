import json

import numpy as np
import pandas as pd
import pytest

import tabaug
from tabaug.cli import main
from tabaug.messages import TabAugWarning
from tabaug.tables import Schema
from tabaug.tables.kinds import KINDS_BY_FORMAT

RNG = np.random.default_rng(0)
SEQUENCE = np.arange(300)
SHUFFLED = RNG.permutation(300)
SPARSE = np.sort(RNG.choice(10**7, 300, replace=False))
SPARSE_MEASUREMENTS = np.sort(RNG.lognormal(15, 1, 300).round())
DAYS = pd.date_range("2023-01-01", periods=300)


def build_table(name, values):
    return pd.DataFrame({name: values, "noise": np.sin(np.arange(len(values)))})


def infer_first_kind(*tables, **params):
    return Schema.fit(*tables, **params).columns[0].kind


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", SHUFFLED[:200] * 7),
        ("Unnamed: 0", np.tile(SEQUENCE, 3)),
        ("Unnamed: 0.1", SEQUENCE[:5]),
        ("", SHUFFLED),
        ("ticket", 10_000 + SEQUENCE),
        ("ticket", SEQUENCE[:25]),
        ("ticket", SEQUENCE[::-1]),
        ("ticket", 10 * SEQUENCE),
        ("ticket", 2**60 + SEQUENCE),
        ("ticket", RNG.integers(1, 10, 300).cumsum()),
        ("ticket", np.where(SEQUENCE % 50, SEQUENCE, np.nan)),
        ("ticket", (1 + SEQUENCE).astype(str)),
        ("ticket", np.r_[SEQUENCE[::2], SEQUENCE[1::2]]),
        ("order", SPARSE),
        ("Kundennummer", RNG.integers(1, 500, 300).cumsum()),
        ("ticket", SPARSE + 10**9 * (SEQUENCE > 150)),
        ("invoice_no", SPARSE_MEASUREMENTS),
        ("CustomerID", SPARSE[SHUFFLED]),
        ("RowNumber", SHUFFLED),
        ("id", 1900 + SEQUENCE[:100]),
    ],
)
def test_identifier_is_ignored_unless_named_as_numeric(name, values):
    table = build_table(name, values)
    assert infer_first_kind(table) == "ignored"
    assert infer_first_kind(table, numeric=[name]) == "numeric"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weight", np.sort(RNG.normal(size=300))),
        ("height", np.sort(RNG.integers(150, 200, 300))),
        ("price", np.sort(RNG.integers(3000, size=300))),
        ("price", 100 * np.sort(RNG.integers(3000, size=300))),
        ("price", SPARSE_MEASUREMENTS),
        ("paid", SPARSE_MEASUREMENTS[::-1]),
        ("income", np.sort(RNG.normal(10**7, 10**6, 300).round())),
        ("created", 1_700_000_000 + SPARSE),
        ("created", 1_700_000_000_000 + SPARSE),
        ("rank", SHUFFLED),
        ("vintage", np.arange(1950, 2025)),
        ("Unnamed: 0", np.arange(1950, 2025)),
        ("Unnamed: 0", SEQUENCE / 2),
        ("Unnamed: 0", SEQUENCE % 2),
        ("sold", DAYS.strftime("%Y%m%d").astype(int)),
        ("sold", DAYS.as_unit("s").astype(int)),
        ("day", SEQUENCE),
        ("dose", SEQUENCE[:15]),
        ("store_id", SEQUENCE // 10),
        ("visit", np.tile(SEQUENCE, 2)),
    ],
)
def test_measurement_or_time_stays_numeric(name, values):
    assert infer_first_kind(build_table(name, values)) == "numeric"


@pytest.mark.parametrize("rows", [np.r_[SEQUENCE, SHUFFLED[:20]], SEQUENCE.repeat(3)])
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
def test_duplicate_rows_do_not_hide_an_identifier(rows, convert):
    table = build_table("ticket", 3 * SEQUENCE + SEQUENCE % 2).iloc[rows]
    assert infer_first_kind(convert(table)) == "ignored"


def test_unlabeled_rows_continue_or_restart_the_sequence():
    table = build_table("ticket", SEQUENCE)
    assert infer_first_kind(table[:10], table[10:]) == "ignored"
    assert infer_first_kind(table[:100], table[100:]) == "ignored"
    assert infer_first_kind(table[:100], table) == "ignored"


def test_identifier_is_kept_as_the_only_usable_column():
    assert infer_first_kind(pd.DataFrame({"id": SEQUENCE, "empty": np.nan})) == "numeric"


def test_identifier_is_kept_if_it_equals_times():
    table = build_table("tick", SEQUENCE)
    assert infer_first_kind(table, times=SEQUENCE.tolist()) == "numeric"
    assert infer_first_kind(table.astype("string"), times=SEQUENCE * 1.0) == "numeric"
    assert infer_first_kind(table, times=DAYS) == "ignored"


def test_identifier_is_kept_in_an_earlier_format():
    assert infer_first_kind(build_table("id", SEQUENCE), kinds=KINDS_BY_FORMAT[2]) == "numeric"


def test_fit_warns_and_saved_model_does_not_need_the_column(tmp_path):
    table = build_table("id", SEQUENCE)
    with pytest.warns(TabAugWarning, match=r"'id' is left out.*numeric=\["):
        encoder = tabaug.TabAugEncoder(pretrain_epochs=0, verbose=False).fit(table)
    encoder.save(tmp_path / "model")
    embeddings = tabaug.load(tmp_path / "model").transform(table[["noise"]])
    np.testing.assert_array_equal(embeddings, encoder.transform(table))


@pytest.mark.parametrize(
    ("header", "flags", "kind"),
    [
        (True, [], "ignored"),
        (True, ["--numeric=column_1"], "numeric"),
        (False, ["--no-header"], "numeric"),
    ],
)
def test_inspect_ignores_a_shuffled_index_without_a_name(tmp_path, capsys, header, flags, kind):
    table = build_table("x", SEQUENCE / 7).iloc[SHUFFLED]
    table.to_csv(tmp_path / "rows.csv", header=header)
    assert not main(["inspect", str(tmp_path / "rows.csv"), "--json", *flags])
    assert json.loads(capsys.readouterr().out)["columns"][0]["kind"] == kind
