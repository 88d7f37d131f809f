"""Arrow and polars tables give what the same DataFrame gives."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal

from tabaug.tables import Schema, TableError, cells
from tabaug.tables.arrow import take_sorted

VALUES = {
    "list": [["a"], ["b", "c"], None],
    "struct": [{"a": "u"}, {"a": None}, None],
    "nested list": [[["a"]], [[], ["b"]], None],
}
CONTAINERS = {
    "polars": lambda frame: frame,
    "arrow": pa.table,
    "pandas with views": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", VALUES)
def test_sampled_nested_column_matches_pandas(monkeypatch, container, name):
    monkeypatch.setattr(cells, "SAMPLE_ROWS", 10)
    columns = {"x": np.linspace(0, 1, 30), "nested": VALUES[name] * 10}
    X, expected = CONTAINERS[container](pl.DataFrame(columns)), pd.DataFrame(columns)
    assert_array_equal(Schema.fit(X).transform(X), Schema.fit(expected).transform(expected))


@pytest.mark.parametrize("container", CONTAINERS)
def test_columns_are_matched_by_name(container):
    frame, convert = pl.DataFrame({"a": [0.5, 2.5], "b": ["u", "v"]}), CONTAINERS[container]
    schema = Schema.fit(convert(frame))
    reordered = frame.select("b", "a", extra=1)
    assert_array_equal(schema.transform(convert(reordered)), schema.transform(frame))
    with pytest.raises(TableError, match="no column 'a'"):
        schema.transform(convert(frame.rename({"a": "c"})))


def test_take_sorted_selects_across_chunks():
    chunks = pa.chunked_array([["a", "b"], [], [None], ["c", "d", "e"], ["f"]], pa.string())
    values = pd.Series(pd.arrays.ArrowExtensionArray(chunks))
    assert take_sorted(values, np.array([1, 2, 3, 5])).tolist() == ["b", pd.NA, "c", "e"]


@pytest.mark.parametrize("values", [[1, 1, None, 2], ["a", "a", None, "b"]])
def test_run_end_encoded_column_matches_its_values(values):
    X, expected = pa.table({"a": pc.run_end_encode(values)}), pa.table({"a": values})
    for table in X, X.to_pandas(types_mapper=pd.ArrowDtype):
        assert_array_equal(Schema.fit(table).transform(table), Schema.fit(expected).transform(X))


def test_polars_int128_is_rejected_with_a_remedy():
    with pytest.raises(TableError, match="cast any polars Int128"):
        Schema.fit(pl.DataFrame({"a": pl.Series([1, 2], dtype=pl.Int128)}))
