"""The arguments of `fit` that have a value for each row: targets, weights, groups and times."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.utils.validation import column_or_1d
from torch import Tensor

from tabaug.messages import TableError, listing, naming, warn
from tabaug.tables import Table
from tabaug.tables.cells import Cells, spell
from tabaug.tables.kinds import Datetime
from tabaug.tables.schema import infer_columns
from tabaug.tables.spelling.labels import label
from tabaug.tables.table import as_frame
from tabaug.tables.targets import Targets
from tabaug.tables.unlabelled import is_unlabelled
from tabaug.training.examples import Examples

LEAST_WEIGHT = 1e-12  # beside a mean of 1; the square of a much smaller one is 0 in fp32


def check_rows(table: Table, name: str, **arguments: Any) -> None:
    """Each of `arguments` is paired with the table's rows by position."""
    index = getattr(table.data, "index", None)
    for own, values in arguments.items():
        if values is None:
            continue
        shape = values.shape if hasattr(values, "shape") else np.asarray(values, object).shape
        if not shape or (len(shape) > 1 and own in ("groups", "times")):
            raise ValueError(
                f"{own} must have one value for each row of {name}, not the shape {shape}"
            )
        if shape[0] != len(table):
            raise ValueError(
                f"{name} and {own} have different lengths: {len(table):,} and {shape[0]:,} rows"
            )
        if index is None or not isinstance(values, pd.Series | pd.DataFrame):
            continue
        if not index.equals(values.index) and set(index) == set(values.index):
            warn(
                f"{own} has the index of {name} in another order, and rows are paired by position. "
                f"To pair them by index, pass {own}.loc[{name}.index]; to keep them as they are, "
                f"{own}.to_numpy()."
            )


class Labels(NamedTuple):
    """The targets of a table with N rows.

    Attributes:
        columns: by name, each target's values in the rows that have it.
        has_label: [N], the rows that have any target.
        is_present: [rows with a label, T], the targets that each of those has.
    """

    columns: dict[str, np.ndarray]
    has_label: np.ndarray
    is_present: np.ndarray

    def encode(self, targets: Targets) -> Tensor:
        """[rows with a label, T], NaN where a target is missing."""
        return targets.encode(self.columns.values(), self.is_present)

    def get_rows(self, target_index: int) -> np.ndarray:
        """The indices of the table's rows that have that target."""
        return np.flatnonzero(self.has_label)[self.is_present[:, target_index]]


def target_columns(y: Any, missing_labels: Any, weights: np.ndarray | None = None) -> Labels:
    """Reads `y`. A row whose weight is 0 has no label, and its cells are not validated."""
    columns = _split_columns(y)
    is_present = np.zeros((len(next(iter(columns.values()))), len(columns)), dtype=bool)
    rows = slice(None) if weights is None else weights > 0
    for index, (name, values) in enumerate(columns.items()):
        with naming(len(columns) > 1 and f"Column {name!r}"):
            series = pd.Series(values[rows], dtype=object if values.dtype.kind in "OSU" else None)
            is_present[rows, index] = ~is_unlabelled(Cells(name, series), missing_labels)
        columns[name] = values[is_present[:, index]]
    has_label = is_present.any(1)
    if len(has_label) and not has_label.any():
        is_weighted = weights is not None and not weights.all()
        raise TableError("No row has a label" + " and a sample_weight above 0" * is_weighted + ".")
    return Labels(columns, has_label, is_present[has_label])


def later_columns(
    y: Any, name: str, targets: Targets, missing_labels: Any, weights: np.ndarray | None = None
) -> Labels:
    """`target_columns` in the order of the `targets`: by their names, if `y` has those."""
    labels = target_columns(y, () if missing_labels is None else missing_labels, weights)
    columns, names = labels.columns, [target.name for target in targets]
    if len(columns) != len(targets):
        raise ValueError(f"the model has {len(targets)} targets, and {name} has {len(columns)}")
    if {*names} == {*columns}:
        is_present = labels.is_present[:, pd.Index([*columns]).get_indexer(names)]
        return Labels({own: columns[own] for own in names}, labels.has_label, is_present)
    if any(own in names and own != at for own, at in zip(columns, names, strict=True)):
        raise ValueError(f"the targets are {listing(names)}, and {name} has {listing([*columns])}")
    return labels


def _split_columns(y: Any) -> dict[str, np.ndarray]:
    """Each target's cells by its name."""
    y = y.toarray() if hasattr(y, "toarray") else _convert_arrow(y)
    cells = _exactly(y)
    if cells.ndim > 2 or 0 in cells.shape[1:]:
        raise TableError(f"y must have a column for each target, but has the shape {cells.shape}.")
    if cells.ndim == 1 or cells.shape[1] == 1:
        name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
        return {str(name or ""): cells if cells.ndim == 1 else column_or_1d(cells, warn=True)}
    if isinstance(y, pd.DataFrame):
        return dict(zip(Table(y).names, (_exactly(own) for _, own in y.items()), strict=True))
    return {str(j): own for j, own in enumerate(cells.T)}


def _convert_arrow(y: Any) -> Any:
    """A polars or Arrow table or column as pandas, with its names and exact integers."""
    if isinstance(y, pd.DataFrame | pd.Series):
        return y
    if not hasattr(y, "__arrow_c_stream__") and not isinstance(y, pa.Array):
        return y
    if len(getattr(y, "shape", ())) == 2:
        return as_frame(pa.table(y))
    name = getattr(y, "name", "")
    return as_frame(pa.table({name: pa.chunked_array(y)}))[name]


def _exactly(y: Any) -> np.ndarray:
    """Beside a gap, NumPy would make floats of integers, and the word "nan" of a NaN among words."""
    if isinstance(y, pd.Series) and y.hasnans and y.dtype != np.float64:
        return y.to_numpy(object)
    values = np.asarray(y, object if isinstance(y, list | tuple) else None)
    return values.astype(object) if values.dtype.kind == "T" else values


def for_json(label: Any) -> Any:
    """A label in a keyword, as a model's file can hold it."""
    return (
        label
        if isinstance(label, str | int | float | np.number | np.bool_)
        else spell(label) or None
    )


def sample_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have the shape ({n_rows},), not {weights.shape}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative")
    if n_rows and not weights.any():
        raise ValueError("every row has zero weight: check sample_weight")
    return weights


def weighed(x: Tensor, y: Tensor, weights: np.ndarray) -> tuple[Examples, np.ndarray]:
    """The examples that carry weight, and which rows those are."""
    if not weights.any():
        raise ValueError("every row has zero weight: check sample_weight and class_weight")
    weight = torch.from_numpy(weights / weights.max()).float()
    kept = weight > 0
    examples = Examples(x, y, (weight / weight[kept].mean()).clamp(min=LEAST_WEIGHT))
    return examples if kept.all() else examples.take(kept), kept.numpy()


def group_numbers(groups: Any, rows: np.ndarray) -> np.ndarray | None:
    """A number from 0 for the group of each of `rows`."""
    if groups is None:
        return None
    words = Table(_frame("groups", groups, rows)).cells(0).spellings
    names = np.array([label(text) for text in words.text.to_pylist()], object)[words.codes]
    _check_complete("group", names == "")
    return pd.factorize(names)[0]


def time_values(times: Any, rows: np.ndarray) -> np.ndarray | None:
    """A number for each of `rows` that rises with its time, from dates or numbers in any spelling."""
    if times is None:
        return None
    table = Table(_frame("times", times, rows))
    (column,) = infer_columns(table)
    if not column.n_numbers:
        raise TableError(f"The times must be dates or numbers, and these are {column.describe()}.")
    if isinstance(column, Datetime):
        values = column.instants(table.cells(0), column.notation)
    else:
        (values,) = column.read(table.cells(0), column.notation)
    _check_complete("time", pd.isna(values))
    return np.unique(values, return_inverse=True)[1]


def _frame(name: str, values: Any, rows: np.ndarray) -> pd.DataFrame:
    if isinstance(values, pd.Index):
        values = values.to_flat_index()
    series = pd.Series(
        values if isinstance(values, pd.Series | pd.Index | list) else np.asarray(values)
    )
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    return series.iloc[rows].to_frame(name)


def _check_complete(what: str, is_missing: np.ndarray) -> None:
    if is_missing.any():
        raise TableError(
            f"The {what} is missing in {is_missing.sum():,} of the {len(is_missing):,} labelled "
            "rows, so there is no telling which rows may judge them. Fill it in, or leave them out."
        )
