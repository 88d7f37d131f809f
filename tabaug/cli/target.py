"""A file's target columns: which rows have a label, and whether it is a class or a quantity."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabaug.messages import TableError, listing, naming
from tabaug.tables import Table
from tabaug.tables.cells import Cells, spell
from tabaug.tables.kinds import Categorical, Datetime, Duration, Numeric, notations
from tabaug.tables.schema import infer_columns
from tabaug.tables.spelling.labels import label
from tabaug.tables.unlabelled import as_list, is_unlabelled, refuse_markers

_MANY_VALUES = 20
_CHOOSE = "Pass --task classification or --task regression."


def read_targets(
    table: Table, names: Sequence[str], task: str | None, missing_labels: Sequence[str] | None
) -> tuple[pd.DataFrame, str]:
    """The columns' labels or numbers, with None or NaN where a row has neither, and their task."""
    columns, tasks = {}, {}
    for name in names:
        others = [other for other in names if other != name]
        with naming(len(names) > 1 and f"Column {name!r}"):
            columns[name], own = _read_target(table.without(others), name, task, missing_labels)
        tasks[own] = name
    if len(tasks) > 1:
        raise TableError(
            f"The target {tasks['classification']!r} holds classes, and {tasks['regression']!r} a "
            f"quantity. One model has one task: fit two, or settle it. {_CHOOSE}"
        )
    return pd.DataFrame(columns), next(iter(tasks))


def later_targets(args: Namespace, model: Any) -> list[str]:
    """The columns of a later file that hold the targets. An unnamed `y` leaves that to `--target`."""
    trained = [
        name for name in model.file_form_.targets or (t.name for t in model.targets_) if name
    ]
    if args.target and len(args.target) != len(model.targets_):
        raise ValueError(
            f"the model has {len(model.targets_)} targets, and --target names {len(args.target)}"
        )
    if inputs := {*args.target} & {model.schema_.columns[j].name for j in model.schema_.needed}:
        raise ValueError(
            f"--target names {listing(sorted(inputs))}, which the model reads as an input"
        )
    return args.target or trained


def read_later(args: Namespace, model: Any, table: Table, names: list[str]) -> pd.DataFrame:
    """Those columns, read as the model's training file was."""
    form, own = model.file_form_, model.missing_labels
    markers = [*(args.missing_labels or ()), *form.missing_labels]
    markers += [] if own is None else [spell(marker) for marker in as_list(own)]
    renamed = zip(names, form.targets, strict=False)
    marks = {new: form.marks[old] for new, old in renamed if old in form.marks}
    classes = [getattr(target, "classes", None) for target in model.targets_]
    return read_like(table, dict(zip(names, classes, strict=True)), markers, marks)


def read_like(
    table: Table,
    trained: Mapping[str, Any],
    missing_labels: Sequence[str] | None,
    marks: Mapping[str, str],
) -> pd.DataFrame:
    """Another file's targets: in their `trained` classes, or if none, by their decimal `marks`."""
    columns = {}
    for name, own in trained.items():
        cells = table.column(name)
        cells = _without(cells, is_unlabelled(cells, ["", *(missing_labels or ())]))
        with naming(table.origin):
            if own is None:
                column = Numeric(
                    name=name, forced=name in table.reading.kinds, notation=marks.get(name)
                )
                (notation,) = notations(
                    table, {0: table.names.index(cells.name)}, {0: column}
                ).values()
                columns[name] = pd.Series(column.read(cells, notation)[0])
                continue
        classes = {label(spell(value)): value for value in own}
        known, words = Categorical(name=name).with_categories(classes), cells.spellings
        # What is no class is left as it is, for `fit` to refuse, unless it stands for no value.
        labels = [
            classes[known.categories[int(code) - 1]]
            if (code := known.code(text)) > 0
            else text
            if is_value
            else None
            for text, is_value in zip(words.text.to_pylist(), words.present, strict=True)
        ]
        columns[name] = pd.Series(np.array(labels, object)[words.codes], dtype=object)
    return pd.DataFrame(columns)


def _read_target(
    table: Table, name: str, task: str | None, missing_labels: Sequence[str] | None
) -> tuple[pd.Series, str]:
    cells = table.column(name)
    if cells.is_empty and missing_labels is None:
        raise TableError(f"The target {name!r} is empty in every row.")
    unlabelled = is_unlabelled(cells, ["", *(missing_labels or ())])
    is_numeric = Numeric.recognises(_without(cells, unlabelled))
    if missing_labels is None:
        if is_numeric and cells.holds == "text":  # Among numbers, NA can only be a missing value.
            unlabelled |= ~cells.spellings.present[cells.spellings.codes]
        refuse_markers(_without(cells, unlabelled))
    cells = _without(cells, unlabelled)

    if task is None and (table.reading.kinds.get(name) == "categorical" or _has_two_values(cells)):
        task = "classification"
    if task != "classification" and not is_numeric and table.reading.kinds.get(name) != "numeric":
        if task == "regression":
            raise TableError(f"The target {name!r} is not numbers. Pass --task classification.")
        if Datetime.recognises(cells) or Duration.recognises(cells):
            raise TableError(
                f"The target {name!r} holds dates or times. Convert it to numbers, or pass "
                "--task classification."
            )
        task = "classification"
    if task == "classification":
        return _as_written(cells, has_gaps=bool(unlabelled.any())), task

    table.replace(cells)
    values = _numbers(table, cells)
    distinct = pd.unique(values[~np.isnan(values)])
    if task is None and len(distinct) <= _MANY_VALUES and (distinct % 1 == 0).all():
        raise TableError(
            f"The target has {len(distinct)} whole values from {distinct.min():g} to "
            f"{distinct.max():g}, which could be classes or a quantity. {_CHOOSE}"
        )
    return pd.Series(values), "regression"


def _without(cells: Cells, rows: np.ndarray) -> Cells:
    if not (rows & cells.values.notna().to_numpy()).any():
        return cells
    return Cells(cells.name, cells.values.mask(rows))


def _has_two_values(cells: Cells) -> bool:
    words = cells.spellings
    used = words.text.filter(words.counts > 0)
    return len(used) <= _MANY_VALUES and len({*map(label, used.to_pylist())} - {""}) <= 2


def _numbers(table: Table, cells: Cells) -> np.ndarray:
    column = Numeric(name=cells.name, forced=cells.name in table.reading.kinds)
    notation = None
    if cells.holds == "text":  # Its decimal mark may be another column's to show, or to take.
        notation = infer_columns(table)[table.names.index(cells.name)].notation
    return column.read(cells, notation)[0].astype(np.float64)


def _as_written(cells: Cells, has_gaps: bool) -> pd.Series:
    """Text stays text, unless numbers would be written in just the same way."""
    words = cells.spellings
    texts = words.text.to_pylist()
    # A gap makes pandas write 3 as 3.0, and the label must not come back like that.
    if has_gaps and all(re.fullmatch(r"(-?(0|[1-9]\d*)(\.0)?)?", text) for text in texts):
        texts = [text.removesuffix(".0") for text in texts]
    elif cells.holds != "text":
        return cells.values.astype(object).mask(cells.values.isna(), None).reset_index(drop=True)
    commonest: dict[str, Any] = {}
    for i in np.argsort(-words.counts, kind="stable"):
        commonest.setdefault(label(texts[i]), texts[i])
    del commonest[""]
    for number in int, float:
        if all(_is_written_as(number, text) for text in commonest.values()):
            commonest = {name: number(text) for name, text in commonest.items()}
            break
    labels = np.array([commonest.get(label(text)) for text in texts], object)
    return pd.Series(labels[words.codes], dtype=object)


def _is_written_as(number: type, text: str) -> bool:
    return (
        bool(re.fullmatch(r"-?\d{1,18}(\.\d+)?" if number is float else r"-?\d{1,18}", text))
        and str(number(text)) == text
    )
