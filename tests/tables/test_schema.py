import datetime
import decimal
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tabaug.layout import Layout
from tabaug.tables import Schema, Table, TableError, schema


def encode(table, **options):
    return Schema.fit(table, **options).transform(table)


def column_of(values, **options):
    table = pd.DataFrame({"x": values, "other": range(len(values))})
    return Schema.fit(table, **options).columns[0]


@pytest.fixture
def mixed():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"c{i}" for i in range(60)],
            "plan": rng.choice(["free", "paid", None], 60),
            "age": np.where(np.arange(60) % 10, rng.normal(40, 9, 60), np.nan),
            "joined": pd.date_range("2023-01-01", periods=60, freq="5D").strftime("%d/%m/%Y"),
            "spend": [f"{value:,.2f}" for value in rng.uniform(0, 3000, 60)],
        }
    )


def test_layout_puts_numbers_first_and_leaves_identifiers_out(mixed):
    fitted = Schema.fit(mixed)
    kinds = [column.kind for column in fitted.columns]
    assert kinds == ["ignored", "categorical", "numeric", "datetime", "numeric"]
    assert fitted.layout == Layout(n_numeric=6, cardinalities=(3,), with_missing=(0,))
    assert fitted.sources == (2, 3, 3, 3, 3, 4, 1)
    encoded = fitted.transform(mixed)
    assert encoded.dtype == np.float32 and encoded.flags.c_contiguous
    assert_array_equal(np.isnan(encoded[:, 0]), mixed["age"].isna())
    assert_array_equal(encoded[:, 6], mixed["plan"].map({"free": 1, "paid": 2}).fillna(0))
    assert fitted.columns[2].missing == 6
    assert fitted.columns[2].mean == pytest.approx(mixed["age"].mean())


def test_a_row_is_encoded_alike_alone_and_among_others(mixed):
    fitted = Schema.fit(mixed)
    alone = np.concatenate([fitted.transform(mixed.iloc[[i]]) for i in range(len(mixed))])
    assert_array_equal(alone, fitted.transform(mixed))
    assert fitted.transform(mixed.head(0)).shape == (0, 7)


def test_state_survives_json(mixed):
    fitted = Schema.fit(mixed)
    state, arrays = fitted.state()
    loaded = Schema.from_state(json.loads(json.dumps(state, allow_nan=False)), arrays)
    assert loaded.columns == fitted.columns and loaded.layout == fitted.layout
    assert_array_equal(loaded.transform(mixed), fitted.transform(mixed))


def test_the_callers_table_is_untouched_and_its_index_does_not_matter(mixed):
    indexed = mixed.set_axis(["same"] * len(mixed))
    before = indexed.copy(deep=True)
    assert_array_equal(encode(indexed), encode(mixed))
    pd.testing.assert_frame_equal(indexed, before)
    array = np.array([[3.0, np.inf], [1.0, 2.0]], order="F")
    encode(array)
    assert array.tolist() == [[3, np.inf], [1, 2]]


def test_columns_are_matched_by_name(mixed):
    fitted = Schema.fit(mixed)
    later = mixed[mixed.columns[::-1]].drop(columns="id").assign(extra=1)
    assert_array_equal(fitted.transform(later), fitted.transform(mixed))
    with pytest.raises(TableError, match="no column 'age'"):
        fitted.transform(mixed.drop(columns="age"))


def test_a_frame_of_floats_is_matched_by_name_too():
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [9.0, 7.0, 8.0]})
    assert_array_equal(Schema.fit(table).transform(table[["b", "a"]]), encode(table))


def test_arrays_are_matched_by_position(mixed):
    fitted = Schema.fit(mixed)
    assert_array_equal(fitted.transform(mixed.to_numpy()), fitted.transform(mixed))
    assert_array_equal(encode(mixed.to_numpy().tolist()), encode(mixed))
    with pytest.raises(TableError, match=r"has 4 features.*expecting 5"):
        fitted.transform(mixed.to_numpy()[:, :4])


def test_an_arrow_table_is_read_by_name(mixed):
    assert_array_equal(Schema.fit(mixed).transform(pa.table(mixed.iloc[:, ::-1])), encode(mixed))


def test_working_in_blocks_changes_nothing(mixed, monkeypatch):
    whole = encode(mixed)
    monkeypatch.setattr(schema, "_BLOCK_CELLS", 1)
    assert_array_equal(encode(mixed), whole)


def test_unlabelled_rows_count_towards_categories_and_statistics():
    labelled = pd.DataFrame({"code": [1, 2], "x": [1.0, 2.0]})
    unlabelled = pd.DataFrame({"x": [np.nan, 6.0], "code": ["2", "other"], "extra": 0})
    code, x = Schema.fit(labelled, unlabelled, categorical=["code"]).columns
    assert code.categories == ("1", "2", "other")
    assert (x.missing, x.mean) == (1, 3)


DAYS = [datetime.date(2024, 1, 31), None, datetime.date(2023, 5, 2)]


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ([1, np.nan, 3], pd.array([1, None, 3], dtype="Int64")),
        ([1, np.nan, 3], pd.array([1, None, 3], dtype="Float32")),
        ([1, np.nan, 3], pd.array([1, None, 3], dtype="int64[pyarrow]")),
        ([1, np.nan, 3], np.array([1, None, "3"], dtype=object)),
        ([1, np.nan, 3], [decimal.Decimal("1.000"), None, decimal.Decimal(3)]),
        ([1, np.nan, 3], ["1", " ", " 3.0"]),
        ([1, np.nan, 3], ["1", "n/a", "3e0"]),
        ([1, np.nan, 3], pd.to_timedelta([1, None, 3], unit="s")),
        (["a", None, "b"], pd.array(["a", None, "b"], dtype="string")),
        (["a", None, "b"], pd.array(["a", None, "b"], dtype=pd.ArrowDtype(pa.string()))),
        (["a", None, "b"], pd.Categorical(["a", None, "b"], categories=["b", "unused", "a"])),
        (["a", None, "b"], [" a", "", "b "]),
        (["S\xe3o P", None, "b"], ["Sa\u0303o\xa0P", None, "b"]),
        ([True, None, False], pd.array([True, None, False], dtype="boolean")),
        ([True, None, False], pd.array([True, None, False], dtype="bool[pyarrow]")),
        ([True, None, False], ["TRUE", None, "false"]),
        (pd.to_datetime(DAYS), DAYS),
        (pd.to_datetime(DAYS), pd.array(DAYS, dtype="date32[pyarrow]")),
        (pd.to_datetime(DAYS), pd.to_datetime(DAYS, utc=True)),
        (pd.to_datetime(DAYS), pd.to_datetime(DAYS).to_period("D")),
        (pd.to_datetime(DAYS), ["2024-01-31", "?", "2023-05-02T00:00:00+00:00"]),
        (pd.to_datetime(DAYS), ["31 Jan 2024", None, "May 2, 2023"]),
    ],
)
def test_a_dtype_is_read_as_its_plain_equivalent(plain, other):
    plain, other = pd.DataFrame({"x": plain}), pd.DataFrame({"x": other})
    assert_array_equal(encode(other), encode(plain))
    assert_array_equal(Schema.fit(plain).transform(other), encode(plain))


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize("fitted", [[1, 2], [1.0, 2.0], ["1", "2"], ["1.0", "2.0"]])
@pytest.mark.parametrize("later", [[2, 1, 3], [2.0, 1.0, np.nan], ["2", "1.0", "new"]])
def test_one_category_however_it_is_spelled_and_a_new_one_is_missing(fitted, later, repeats):
    coded = Schema.fit(pd.DataFrame({"x": fitted}), categorical=["x"])
    assert (
        coded.transform(pd.DataFrame({"x": later * repeats}))[:, 0].tolist() == [2, 1, 0] * repeats
    )


def test_padded_codes_stay_apart_yet_match_their_numbers():
    coded = Schema.fit(pd.DataFrame({"x": ["007", "1.1", "1.10", "A"]}), categorical=["x"])
    assert coded.layout.cardinalities == (5,)
    assert coded.transform(pd.DataFrame({"x": [7, 8]})).tolist() == [[1], [0]]


def test_letter_case_matters_only_where_training_told_spellings_apart():
    coded = Schema.fit(pd.DataFrame({"x": ["AB", "Female", "ab"]}))
    assert coded.transform(pd.DataFrame({"x": ["FEMALE", "ab", "Ab"]})).tolist() == [[2], [3], [0]]


def test_category_dtype_and_positions_mark_integer_codes():
    assert column_of(pd.Categorical([10, 20, 10])).categories == ("10", "20")
    assert Schema.fit(np.array([[1.0, 5], [2, 7]]), categorical=[1]).layout == Layout(1, (3,))


def test_na_and_none_among_words_are_categories():
    column = column_of(["NA", "None", "EU", ""])
    assert (column.categories, column.missing) == (("EU", "NA", "None"), 1)


def test_an_identifier_is_reported_and_can_be_kept():
    names = [f"user {i} said" for i in range(30)]
    assert "identifier" in column_of(names).reason
    assert column_of(pd.Categorical(names)).kind == "ignored"
    assert len(column_of(names, categorical=["x"]).categories) == 30
    with pytest.raises(TableError, match="categorical="):
        Schema.fit(pd.DataFrame({"x": names}))


def test_constant_and_empty_columns():
    table = pd.DataFrame({"same": 5, "empty": np.nan, "none": None, "word": ["a", "a"]})
    fitted = Schema.fit(table)
    assert [column.kind for column in fitted.columns][1:3] == ["ignored", "ignored"]
    assert fitted.transform(table.assign(empty="now text")).tolist() == [[0, 1], [0, 1]]


def test_lists_in_cells_do_not_crash():
    assert column_of([["a"], ["a"], ["b", "c"]]).kind == "categorical"


def test_a_date_becomes_the_parts_that_vary():
    assert column_of(pd.date_range("2024-01-01", periods=9, freq="MS")).parts == (
        "time",
        "month",
        "weekday",
    )


def test_a_word_among_numbers_is_refused_wherever_it_is_unless_forced():
    values = [str(i % 50) for i in range(200_000)]
    values[123_457] = "unknown"
    with pytest.raises(TableError, match=r"'x'.*'unknown' in row 123,458.*categorical=\['x'\]"):
        column_of(values)
    assert column_of(values, numeric=["x"]).missing == 1


def test_a_word_in_a_numeric_column_is_refused_at_transform():
    with pytest.raises(TableError, match="'many' in row 2"):
        Schema.fit(pd.DataFrame({"x": [1, 2]})).transform(pd.DataFrame({"x": ["1", "many"]}))


def test_memory_follows_rows_plus_categories():
    table = pd.DataFrame({"x": [f"k{i % 20_000}" for i in range(60_000)]})
    tracemalloc.start()
    encoded = encode(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(np.unique(encoded)) == 20_000
    assert peak < 30e6


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "duplicate column names: 'a'"),
        (pd.DataFrame({"a": []}), {}, "no rows"),
        (np.empty((3, 0)), {}, "0 feature"),
        (np.arange(3), {}, "Reshape"),
        (np.array([[1j]]), {}, "Complex"),
        (pd.DataFrame({"a": [np.nan]}), {}, "no usable column"),
        (pd.DataFrame({"a": [1]}), {"categorical": ["b"]}, "no column 'b'"),
        (pd.DataFrame({"a": [1]}), {"categorical": [3]}, "column 3"),
        (pd.DataFrame({"a": [1]}), {"categorical": [True]}, "not a mask"),
        (pd.DataFrame({"a": [1]}), {"categorical": ["a"], "numeric": [0]}, "both"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        Schema.fit(table, **options)


def test_tables_load_neither_torch_nor_scikit_learn():
    code = "import sys, tabaug.tables; assert not {'torch', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_trend_reads_a_date_in_the_order_that_the_other_columns_show():
    days = pd.date_range("2024-01-01", periods=60).strftime("%m/%d/%Y")
    schema = Schema.fit(pd.DataFrame({"a": days, "b": days}))
    later = Table(pd.DataFrame({"a": ["01/02/2024"], "b": ["31/01/2024"]}))
    assert schema.raw(later, 0) == (pd.Timestamp("2024-02-01") - pd.Timestamp(0)).days
