"""Writing a table, chunk by chunk, as CSV, TSV or Parquet."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabaug.files import PathLike, atomic_write
from tabaug.io.formulas import escape_formulas
from tabaug.messages import TableError
from tabaug.tables.cells import spell


def check_format(path: PathLike) -> None:
    """Raises unless the name of `path` ends in a format that `write_table` writes."""
    if Path(path).suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise TableError(f"cannot write {path}: the name must end in .csv, .tsv or .parquet")


def get_separator(path: PathLike, csv_sep: str) -> str | None:
    """Returns the separator of the format that the name asks for, or None for Parquet."""
    return {".csv": csv_sep, ".tsv": "\t"}.get(Path(path).suffix.lower())


def write_table(chunks: Iterable[pd.DataFrame], path: PathLike, sep: str = ",") -> None:
    """Writes the chunks in the format that the name asks for. The file appears whole or never."""
    check_format(path)
    separator = get_separator(path, sep)
    with atomic_write(path) as temporary:
        if separator is None:
            _write_parquet(chunks, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_csv(chunks, file, separator)


def write_csv(chunks: Iterable[pd.DataFrame], file: TextIO, sep: str = ",") -> None:
    """Writes the chunks as text. A cell that a spreadsheet would run gets a leading apostrophe."""
    for i, chunk in enumerate(chunks):
        columns = [
            escape_formulas(_strings(values)) if _is_words(values) else values
            for _, values in chunk.items()
        ]
        names = escape_formulas(_strings(chunk.columns.to_series()))
        # Unless told to quote all text, Python leaves a carriage return bare, where it ends the row.
        has_return = any(
            values.str.contains("\r", regex=False).any()
            for values in filter(_is_words, [names, *columns])
        )
        pd.concat(columns, axis=1).to_csv(
            file,
            sep=sep,
            header=names.tolist() if i == 0 else False,
            index=False,
            lineterminator="\n",
            quoting=csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL,
        )


def _is_words(values: pd.Series) -> bool:
    return values.dtype.kind in "OSU"


def _strings(values: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(values) != "string":
        # `astype` and `map` go through NumPy, which turns integers beside a null into floats.
        texts = pd.Series(map(spell, values.tolist()), values.index, "string")
        return texts.mask(values.isna())
    return values.astype("string")


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    tables = map(_as_arrow, chunks)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _as_arrow(chunk: pd.DataFrame) -> pa.Table:
    """The types must not depend on what one chunk happens to hold."""
    loose = ("object", "category", "str")
    columns = {name: _strings(v) if v.dtype.name in loose else v for name, v in chunk.items()}
    return pa.table(columns)
