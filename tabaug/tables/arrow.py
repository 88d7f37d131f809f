"""Arrow columns in DataFrames: conversion to types that pandas supports, and row selection."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Keeps Arrow's types, since NumPy's would turn integers beside a null into floats."""

    def get_dtype(data_type: pa.DataType) -> pd.ArrowDtype | None:
        is_pandas = pa.types.is_dictionary(data_type) or isinstance(data_type, pa.BaseExtensionType)
        return None if is_pandas else pd.ArrowDtype(data_type)

    if any(map(has_views, set(table.schema.types))):
        columns = [materialize_views(column) for column in table.columns]
        table = pa.Table.from_arrays(columns, table.column_names, metadata=table.schema.metadata)
    return table.to_pandas(types_mapper=get_dtype, use_threads=False)


def take_sorted(values: pd.Series, rows: np.ndarray) -> pd.Series:
    """Returns the ascending `rows`. For a chunked column, `iloc` would first copy all chunks."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values.iloc[rows]
    chunks = pa.chunked_array(pa.array(values)).chunks
    starts = np.cumsum([0, *map(len, chunks[:-1])])
    groups = np.split(rows, rows.searchsorted(starts[1:]))
    parts = [
        chunk.take(group - start)
        for chunk, group, start in zip(chunks, groups, starts, strict=True)
    ]
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(parts).combine_chunks()))


def has_views(data_type: pa.DataType) -> bool:
    """Whether the type contains a view or run-end-encoded type, which pandas does not support."""
    return _replace_views(data_type) != data_type


def materialize_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns the same values without view types, at any depth."""
    data_type = _replace_views(column.type)
    if not _is_castable(column.type):
        return pa.chunked_array([column.to_pylist()], data_type)
    return column.cast(data_type)


def _is_castable(data_type: pa.DataType) -> bool:
    """Arrow has no cast from run-end encoding, and one from a list view writes invalid offsets."""
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    is_encoded = _is_list_view(data_type) or pa.types.is_run_end_encoded(data_type)
    return not is_encoded and all(map(_is_castable, children))


def _is_list_view(data_type: pa.DataType) -> bool:
    return pa.types.is_list_view(data_type) or pa.types.is_large_list_view(data_type)


def _replace_views(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if pa.types.is_run_end_encoded(data_type):
        return _replace_views(data_type.value_type)
    if pa.types.is_dictionary(data_type):
        value_type = _replace_views(data_type.value_type)
        return pa.dictionary(data_type.index_type, value_type, data_type.ordered)
    fields = [data_type.field(index) for index in range(data_type.num_fields)]
    replaced = [field.with_type(_replace_views(field.type)) for field in fields]
    if replaced == fields and not _is_list_view(data_type):
        return data_type
    if pa.types.is_struct(data_type):
        return pa.struct(replaced)
    if pa.types.is_map(data_type):
        return pa.map_(*replaced[0].type)
    return pa.large_list(replaced[0])
