"""What the commands that apply a model share: loading it, and a row of output for each row."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

import tabaug
from tabaug import distributed
from tabaug.cli.messages import say
from tabaug.cli.reading import check_outputs, expected_by, read_options
from tabaug.io import read_chunks, write_table
from tabaug.io.folder import is_parquet
from tabaug.io.read import Chunk, estimate_rows, read_share
from tabaug.io.write import check_format, write_csv
from tabaug.messages import TableError, listing
from tabaug.tables import Table

_OUTPUT_CELLS = 1 << 23


def check_table_output(args: Namespace) -> None:
    if args.out and not distributed.rank:
        check_outputs([args.out], [args.model, args.table])
        check_format(args.out)


def load_model(args: Namespace) -> Any:
    """Loads the model, once it is clear that a table can be written."""
    check_table_output(args)
    return tabaug.load(args.model)


def load_predictor(args: Namespace) -> Any:
    if not hasattr(model := tabaug.load(args.model), "predict"):
        raise ValueError(
            f"{args.model} is an encoder, which has no target to predict. Use `tabaug embed`, "
            "or pass it to `tabaug fit --encoder`."
        )
    return model


def write_rows(
    args: Namespace, model: Any, names: list[str], compute: Callable[[Table], list[Any]]
) -> None:
    """Writes the `--keep` columns, and then the columns `names` that `compute` makes of a chunk."""
    keep, schema = list(dict.fromkeys(args.keep)), model.schema_
    if clash := [name for name in keep if name in names]:
        raise TableError(f"--keep {listing(clash)} clashes with an output column.")
    misfits, notations = schema.new_misfits(), {}
    most_rows = _OUTPUT_CELLS // len(names)  # Output can be far wider than the input.
    source = args.table, read_options(args), expected_by(model), keep, most_rows

    def answered(chunk: Chunk) -> pd.DataFrame:
        table, kept = chunk
        table.misfits = misfits
        result = pd.concat(map(pd.DataFrame, compute(table)), axis=1).set_axis(names, axis=1)
        notations.update(table.reading.used)
        return pd.concat([kept, result], axis=1)

    def of_all_ranks() -> Iterator[pd.DataFrame]:
        runs = read_share(*source, slice(distributed.rank, None, distributed.n_ranks))
        yield from distributed.in_turn([*map(answered, run)] for run in runs)
        each = distributed.from_all((misfits.counts, misfits.n_rows, notations))
        counts, sizes, used = zip(*each, strict=True)
        misfits.counts, misfits.n_rows = sum(counts), sum(sizes)
        if mixed := {
            name
            for own in used
            for name in own
            if any(o.get(name, own[name]) != own[name] for o in used)
        }:
            raise TableError(
                f"{args.table}: The ranks found {listing(sorted(mixed))} written in different ways.",
                command="Settle it with --decimal or --date-order.",
            )

    if distributed.n_ranks > 1 and not is_parquet(Path(args.table)):
        raise TableError(f"{args.table}: Several ranks can share only a Parquet file or folder.")
    outputs = of_all_ranks() if distributed.n_ranks > 1 else map(answered, read_chunks(*source))
    if distributed.rank:
        deque(outputs, maxlen=0)  # It sends its answers to the first.
        return
    if args.out:
        write_table(_with_progress(outputs, args.table), args.out)
    else:
        write_csv(_with_progress(outputs, args.table), sys.stdout)
    misfits.say()
    if args.out:
        say(f"Wrote {misfits.n_rows:,} rows to {args.out}")


def _with_progress(chunks: Iterator[pd.DataFrame], path: str) -> Iterator[pd.DataFrame]:
    # disable=None keeps the bar out of pipes and logs.
    with tqdm(unit=" rows", unit_scale=True, leave=False, delay=1, disable=None) as progress:
        for chunk in chunks:
            progress.total = progress.total or estimate_rows(path)
            yield chunk
            progress.update(len(chunk))
