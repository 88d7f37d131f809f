"""Which rows judge a fit of the command, and what it says about their score."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabaug.cli.messages import say
from tabaug.messages import TableError
from tabaug.tables import Table
from tabaug.tables.cells import Cells, matches
from tabaug.tables.kinds import Datetime
from tabaug.tables.schema import infer_columns

_LEAST_GROUPS, _LEAST_REPEATED = 5, 0.05


def arguments(args: Namespace, table: Table) -> dict[str, Any]:
    """What `--group` or `--time` passes to `fit`."""
    if args.group:
        return {"groups": table.column(args.group).values}
    if not args.time:
        return {}
    # The flags say how its dates are written, and so may the other columns in use.
    used = table.without({*args.drop, *args.target}.intersection(table.names) - {args.time})
    cells = table.column(args.time)
    column = infer_columns(used, times=cells.values)[used.names.index(args.time)]
    if not column.n_numbers:
        raise TableError(f"--time needs dates or numbers, and {args.time!r} is {column.kind}.")
    if isinstance(column, Datetime):
        return {"times": column.instants(cells, column.notation)}
    return {"times": column.read(cells, column.notation)[0]}


def say_basis(args: Namespace, model: Any, table: Table, dropped: Sequence[str]) -> None:
    """Says what the score is an estimate of."""
    if np.isnan(model.validation_score_):
        return
    if args.group:
        say(f"The score is for new values of {args.group!r}: whole groups were held out.")
    elif args.time:
        say(f"The score is from the latest rows by {args.time!r}. The model then learned them too.")
    elif args.validation:
        say(f"The score is from {args.validation}, which also decided when to stop.")
    else:
        say(
            "The score is from rows held out at random. It is an estimate for more rows from the "
            "same sources and period, and may be far too good for new ones."
        )
        ignored = [column.name for column in model.schema_.columns if column.kind == "ignored"]
        for name in (*dropped, *ignored):
            if _is_repeated_identifier(table.column(name)):
                say(
                    f"Column {name!r} looks like an identifier with several rows each. To score on "
                    f"new values of it, pass --group {shlex.quote(name)}."
                )


def _is_repeated_identifier(cells: Cells) -> bool:
    if cells.is_empty or Datetime.recognises(cells):
        return False
    words = cells.spellings
    counts = words.counts[words.present]
    if (
        len(counts) < _LEAST_GROUPS
        or words.share(matches(words.text, r"-?\d*[.,]\d*[1-9]\d*")) > 0.5
    ):
        return False
    # A few large values are categories, and no identifier.
    return bool(
        counts[counts > 1].sum() >= _LEAST_REPEATED * counts.sum()
        and counts.max() <= counts.sum() / 5
    )
