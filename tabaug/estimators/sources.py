"""What a supervised fit takes from its tables, beside the labelled rows' encoded cells."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tabaug.io import Expected
from tabaug.io.stream import StreamedTable
from tabaug.messages import listing, warn
from tabaug.tables import Schema, Table
from tabaug.tables.cells import spread
from tabaug.tables.shift import shifted_columns


def sampled(X: Any, first: Table | None = None) -> tuple[Table, StreamedTable | None]:
    """A table's rows; or a sample of a Parquet file or folder, and then all of it if that is more.

    Of a file, only the columns that the table `first` has are read.
    """
    if isinstance(X, str | PathLike):
        X = StreamedTable(
            X, expected=Expected(columns=first.names if first and first.named else ())
        )
    if not isinstance(X, StreamedTable):
        return Table.of(X), None
    sample = X.sample()
    return sample, X if len(sample) < len(X) else None


def like_rows(schema: Schema, x: Tensor, unlabelled: Table) -> Tensor:
    """The encoded `unlabelled` rows, or none if most of their numbers are unlike those of `x`."""
    others, n = torch.from_numpy(schema.transform(unlabelled)), schema.layout.n_plain
    if not n or not len(others):
        return others
    found = np.flatnonzero(shifted_columns(x[:, :n].numpy(), others[:, :n].numpy()))
    names = [schema.columns[j].name for j in sorted({schema.sources[i] for i in found})]
    if 2 * len(names) <= len(schema.needed):
        return others
    warn(
        "The unlabelled rows are left out, since they seem to be of another population or in other "
        f"units: their values lie elsewhere in {listing(names)}."
    )
    return others[:0]


def clocks(schema: Schema, x: Tensor, times: np.ndarray | None) -> list[int]:
    """The encoded columns along which a trend could run: dates, and numbers that rise with `times`."""
    if times is None:
        return schema.clocks()
    few = spread(len(times), 1000)
    few = few[times[few].argsort(kind="stable")]
    steps = x[few, : schema.layout.n_plain].diff(dim=0)[np.diff(times[few]) > 0]
    rising = ((steps >= 0).all(0) & (steps > 0).any(0)).nonzero()[:, 0].tolist()
    dates = {schema.sources[j] for j in schema.clocks()}
    return [*schema.clocks(), *(j for j in rising if schema.sources[j] not in dates)]


def raw(schema: Schema, column: int, parts: Sequence[tuple[Table, np.ndarray]]) -> Any:
    """`Schema.raw` of some rows of each of several tables."""
    found = [schema.raw(table, column)[rows] for table, rows in parts]
    return (
        sparse.vstack(found, format="csr") if sparse.issparse(found[0]) else np.concatenate(found)
    )
