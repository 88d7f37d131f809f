"""`tabaug fit`: a classifier or a regressor from a table."""

from __future__ import annotations

import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

import tabaug
from tabaug.cli import scores, validation
from tabaug.cli.messages import say
from tabaug.cli.parser import settings_given
from tabaug.cli.reading import check_outputs, read_options
from tabaug.cli.target import read_like, read_targets
from tabaug.estimators.heldout import positive_of
from tabaug.io import Expected, Form, read_table
from tabaug.io.folder import is_parquet
from tabaug.io.stream import StreamedTable
from tabaug.messages import TableError, listing
from tabaug.tables import Table
from tabaug.tables.schema import infer_columns
from tabaug.tables.table import require
from tabaug.tables.targets import Classes, Targets


def run(args: Namespace) -> None:
    started = monotonic()
    _check_arguments(args)
    encoder = tabaug.load(args.encoder) if args.encoder else None
    # Dropped columns are read too, since one of them may be what the rows are grouped by.
    judges = [name for name in (args.group, args.time) if name]
    table, form = read_table(
        args.table, read_options(args), also=args.target + judges, with_dropped=True
    )
    form = replace(form, targets=tuple(args.target))
    dropped = require(table.names, args.drop)
    used = table.without({*dropped, args.group} - {None})
    X = used.without(args.target)
    if not X.names:
        raise TableError("The table has no column besides the target.")
    if encoder is not None:
        _prepare_for(encoder, table, form, args.target)

    y, task = read_targets(used, args.target, args.task, args.missing_labels)
    labelled = y.notna().any(axis=1).to_numpy()
    if not labelled.all():
        use = "left out, as there is no pretraining" if encoder else "used as unlabelled rows"
        say(f"{(~labelled).sum():,} of {len(y):,} rows have an empty target: they are {use}")
    model = _estimator(args, task, y[labelled], encoder)
    given = validation.arguments(args, table) | _other_files(args, X, form, y, task)

    max_time = model.max_time  # The reading counts, and is no part of the saved keyword.
    model.max_time = max_time and max(0, max_time - (monotonic() - started))
    model.fit(X, y.squeeze(axis=1), **given).set_params(max_time=max_time)
    marks = {name: mark for name, mark in X.reading.used.items() if name in args.target}
    model.file_form_ = replace(
        form, marks=marks, missing_labels=tuple(args.missing_labels or ()), positive=args.positive
    )
    model.save(args.out)
    print(f"Saved {args.out}")
    outcomes = model.outcomes()
    if args.report:
        from tabaug.cli.report import write_report

        rows = X.take(np.flatnonzero(labelled))
        write_report(model, rows, y[labelled], args.report, outcomes=outcomes)
        print(f"Saved {args.report}")
    validation.say_basis(args, model, table, dropped)
    if np.isnan(model.validation_score_):
        print("No validation score: too few labelled rows differ enough to hold any out")
    else:
        print(scores.verdict(outcomes, "Validation"))


def _check_arguments(args: Namespace) -> None:
    if args.table is None:  # `--target` takes every word that follows it.
        if len(args.target) < 2:
            raise ValueError("name the table to fit, as in: tabaug fit train.csv --target COLUMN")
        args.table = args.target.pop()
    check_outputs(
        [args.out, args.report], [args.table, args.unlabeled, args.validation, args.encoder]
    )
    others = {"--drop": args.drop, "--group": [args.group], "--time": [args.time]}
    for i, target in enumerate(args.target):
        for flag, names in (others | {"--target": args.target[:i]}).items():
            if target in names:
                raise TableError(f"The target {target!r} is also named by {flag}.")


def _prepare_for(encoder: Any, table: Table, form: Form, targets: list[str]) -> None:
    """The encoder settles how the columns are read, so this file is a later one to it."""
    for column in encoder.schema_.columns:
        if column.name in targets:
            raise TableError(
                f"The encoder reads the target {column.name!r} as an input. "
                f"Pretrain it again with --drop {shlex.quote(column.name)}."
            )
    table.reading.other_dialect = form.sep != encoder.file_form_.sep


def _estimator(args: Namespace, task: str, y: pd.DataFrame, encoder: Any) -> Any:
    keywords = settings_given(args) | {"encoder": encoder, "freeze_encoder": args.freeze_encoder}
    if task == "classification":
        for target in Targets.fit(Classes, {name: labels.dropna() for name, labels in y.items()}):
            say(f"Task: classification of {target.name!r} into {listing(target.classes.tolist())}")
            positive_of(target, args.positive)
        return tabaug.TabAugClassifier(
            class_weight=args.class_weight, missing_labels=[None], **keywords
        )
    if args.class_weight or args.positive is not None:
        flag = "--class-weight" if args.class_weight else "--positive"
        raise TableError(f"{flag} is for classification, and the task is regression.")
    say(f"Task: regression of {listing(args.target)}")
    return tabaug.TabAugRegressor(missing_labels=[None], **keywords)


def _other_files(
    args: Namespace, X: Table, form: Form, y: pd.DataFrame, task: str
) -> dict[str, Any]:
    """The arguments of `fit` that `--unlabeled` and `--validation` give."""
    # What the first file needed skipped is skipped here only if this file has it too.
    options = replace(read_options(args), skip_lines=None, skip_first=None, skip_last=None)
    given: dict[str, Any] = {}
    if args.unlabeled:
        source = args.unlabeled, options, Expected(form, X.names)
        more = (
            StreamedTable(*source) if is_parquet(Path(args.unlabeled)) else read_table(*source)[0]
        )
        given["X_unlabeled"] = more
        say(f"{len(more):,} unlabelled rows come from {args.unlabeled}")
    if args.validation:
        used = [column.name for column in infer_columns(X) if column.kind != "ignored"]
        expected = Expected(form, used + args.target, optional=sorted({*X.names} - {*used}))
        table, _ = read_table(args.validation, options, expected)
        classes = {k: None if task == "regression" else v.dropna().unique() for k, v in y.items()}
        y_val = read_like(table, classes, args.missing_labels, X.reading.used)
        given |= {"X_val": table.without(args.target), "y_val": y_val.squeeze(axis=1)}
    return given
