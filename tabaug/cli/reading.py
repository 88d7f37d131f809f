"""From flags to reading options, and from a model to what it expects of a file."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from tabaug.files import PathLike, check_output
from tabaug.io import Expected, Form, ReadOptions
from tabaug.io.read import places
from tabaug.tables import Column


def read_options(args: Namespace) -> ReadOptions:
    return ReadOptions(
        **{f.name: getattr(args, f.name) for f in fields(ReadOptions) if f.name in args}
    )


def expected_by(model: Any) -> Expected:
    """What a file must be like for this model. One that was fitted to an array needs every column."""
    return expected_for(model.schema_.columns, model.file_form_, not model.schema_.named)


def expected_for(columns: Sequence[Column], form: Form, by_position: bool = False) -> Expected:
    needed = [column for column in columns if by_position or column.kind != "ignored"]
    return Expected(
        replace(form, names=form.names or [column.name for column in columns]),
        [column.name for column in needed],
        {c.name: getattr(c, "categories", ()) for c in needed if c.forced or not c.n_numbers},
    )


def check_outputs(outputs: Sequence[PathLike | None], inputs: Sequence[PathLike | None]) -> None:
    """Raises unless each output can be written, apart from the inputs and from each other."""
    taken = [place for path in inputs for place in places(path)]
    for path in filter(None, outputs):
        check_output(path, taken)
        taken.append(path)
