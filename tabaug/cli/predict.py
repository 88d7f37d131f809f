"""`tabaug predict`: for each target `prediction`, then `proba_<class>` or an interval's ends."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from tabaug import distributed
from tabaug.cli.apply import check_table_output, load_predictor, write_rows
from tabaug.cli.messages import say
from tabaug.estimators.heldout import positive_of
from tabaug.estimators.intervals import check_coverage
from tabaug.tables import Table
from tabaug.tables.table import duplicate_names


@distributed.launched()
def run(args: Namespace) -> None:
    check_table_output(args)
    model = load_predictor(args)
    _check_flags(args, model)
    compute = partial(_classes if is_classifier(model) else _values, args, model)
    write_rows(args, model, _get_output_names(args, model), compute)


def _get_output_names(args: Namespace, model: Any) -> list[str]:
    """Joins target and class with `=` if `_` would give two columns one name."""
    for joiner in "_=":
        names = []
        for target in model.targets_:
            suffix = model.targets_.suffix(target)
            names.append(f"prediction{suffix}")
            names += [f"proba{suffix}{joiner}{label}" for label in getattr(target, "classes", ())]
            names += [f"lower{suffix}", f"upper{suffix}"] if args.interval is not None else []
        if len(set(names)) == len(names):
            return names
    raise duplicate_names(names)


def _check_flags(args: Namespace, model: Any) -> None:
    if args.interval is not None:
        if is_classifier(model):
            raise ValueError("--interval is for a quantity, and this model predicts classes")
        check_coverage(args.interval)
    if args.threshold is None:
        if args.positive is not None:
            raise ValueError("--positive says which class --threshold is for, so pass that too")
        return
    args.positive = model.file_form_.positive if args.positive is None else args.positive
    if not 0 <= args.threshold <= 1:
        raise ValueError(f"--threshold is a probability, from 0 to 1, and is {args.threshold:g}")
    for target in model.targets_:
        if target.width != 2:
            has = f"{target.width:,} classes" if is_classifier(model) else "a quantity"
            raise ValueError(f"--threshold decides between two classes, and this model has {has}")
        label = str(target.classes[positive_of(target, args.positive)])
        if not distributed.rank:
            say(f"The prediction is {label!r} where its probability is at least {args.threshold:g}")


def _classes(args: Namespace, model: Any, table: Table) -> list[Any]:
    found, parts = model.predict_proba(table), []
    for target, own in zip(model.targets_, found if model.n_outputs_ > 1 else [found], strict=True):
        guesses = own.argmax(axis=1)
        if args.threshold is not None:
            positive = positive_of(target, args.positive)
            guesses = np.where(own[:, positive] >= args.threshold, positive, 1 - positive)
        parts += [target.decode(guesses), own]
    return parts


def _values(args: Namespace, model: Any, table: Table) -> list[Any]:
    if args.interval is None:
        return [model.predict(table)]
    found = model.predict_interval(table, args.interval, with_prediction=True)
    return [found.reshape(len(table), -1)]
