"""`tabaug suggest`: the rows to label next, whole, with an empty target to fill in."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from tabaug.cli.apply import load_model
from tabaug.cli.messages import say
from tabaug.cli.reading import expected_by, read_options
from tabaug.cli.target import later_targets, read_later
from tabaug.io import write_table
from tabaug.io.read import read_whole
from tabaug.io.write import get_separator, write_csv
from tabaug.messages import warn
from tabaug.tables import Reading, Table
from tabaug.tables.spelling.numbers import disambiguate_number

USUAL_COUNT = 50


def run(args: Namespace) -> None:
    model = load_model(args)
    targets = later_targets(args, model)
    table, whole, form = read_whole(args.table, read_options(args), expected_by(model))
    rows = _unlabelled(args, model, Table(whole, table.reading, table.origin), targets)
    n = min(USUAL_COUNT, len(rows)) if args.n is None else args.n
    pool = table if len(rows) == len(table) else table.take(rows)
    chosen = whole.iloc[rows[model.suggest_labels(pool, n)]].reset_index(drop=True)
    chosen[[name for name in targets if name not in chosen]] = ""
    sep = ";" if form.sep == ";" else ","  # Its cells may have decimal commas.
    output_sep = get_separator(args.out, sep) if args.out else sep
    chosen = _prepare_for_reading(chosen, table.reading, model, output_sep)
    if args.out:
        write_table([chosen], args.out, sep)
        say(f"Wrote {len(chosen):,} of {len(rows):,} rows to {args.out}, best first")
    else:
        write_csv([chosen], sys.stdout, sep)


def _prepare_for_reading(
    rows: pd.DataFrame, reading: Reading, model: Any, sep: str | None
) -> pd.DataFrame:
    """Returns `rows`, changed where a file with the separator `sep` would be read differently."""
    marks = {column.name: column.notation for column in model.schema_.columns}
    for name, mark in reading.used.items():
        is_stored = sep == model.file_form_.sep and mark == marks.get(name)
        if mark in (".", ",") and name in rows and not is_stored:
            cells = [
                disambiguate_number(cell, mark) if isinstance(cell, str) else cell
                for cell in rows[name]
            ]
            rows[name] = pd.Series(cells, dtype=object)
    for name in rows:  # A workbook's 950 would make the 1.375 beside it ambiguous.
        if pd.api.types.infer_dtype(rows[name].dropna()) == "mixed-integer-float":
            rows[name] = rows[name].astype(float)
    if reading.unnamed_first_column and sep:
        rows = rows.rename(columns={reading.unnamed_first_column: ""})
    return rows


def _unlabelled(args: Namespace, model: Any, whole: Table, targets: list[str]) -> np.ndarray:
    if not targets and len(model.targets_):
        say(
            "The model's target had no name, so all rows are candidates. --target names its column."
        )
    if not targets or not set(targets) <= set(whole.names):
        return np.arange(len(whole))
    lacks = read_later(args, model, whole, targets).isna().any(axis=1).to_numpy()
    if not lacks.any():
        warn(
            "Every row has a label already, so all of them are candidates.",
            command="If a value stands for none, name it with --missing-labels.",
        )
        return np.arange(len(whole))
    if not lacks.all():
        say(f"{(~lacks).sum():,} of {len(whole):,} rows have a label already, and are left out")
    return np.flatnonzero(lacks)
