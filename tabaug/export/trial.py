"""Runs an exported file beside its model, on rows made up to reach every kind of cell."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from tabaug.export.answers import output_names
from tabaug.export.categories import MAX_CHARACTERS
from tabaug.export.strings import as_tensor
from tabaug.tables import Schema, Table
from tabaug.tables.kinds import Categorical, Datetime, Duration
from tabaug.tables.targets import Classes

N_ROWS = 256
TOLERANCE = 1e-3  # of a probability, a target's deviation, or the largest value of an embedding


def check(path: Path, model: Any) -> None:
    """Raises unless the file answers as the model does, for many rows and for one."""
    feed, table = _trial_rows(model.schema_)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names, expected = output_names(model.targets_), _answers(model, table)
    for rows in slice(None), slice(1):
        found = session.run(names, {name: values[rows] for name, values in feed.items()})
        for name, own, (answer, limit) in zip(names, found, expected, strict=True):
            if limit is None:
                is_right = [label in fair for label, fair in zip(own, answer[rows], strict=True)]
            else:
                is_right = np.abs(own - answer[rows]) <= limit
            if not np.all(is_right):
                raise ValueError(
                    f"the ONNX file was not kept, since its {name} differs from the model's in "
                    f"onnxruntime {onnxruntime.__version__}. That is a fault of tabaug: please report it"
                )


def _answers(model: Any, table: Table) -> list[tuple[Any, float | None]]:
    """Each output and how far off it may be, or each row's labels that are level with the likeliest."""
    if not len(model.targets_):
        embeddings = np.asarray(model.transform(table))
        return [(embeddings, TOLERANCE * np.abs(embeddings).max())]
    if not isinstance(model.targets_[0], Classes):
        values = model.predict(table).reshape(len(table), -1).T
        each = zip(model.targets_, values, strict=True)
        return [(own, TOLERANCE * target.deviation) for target, own in each]
    answers: list[tuple[Any, float | None]] = []
    found = model.predict_proba(table)
    for target, own in zip(model.targets_, found if model.n_outputs_ > 1 else [found], strict=True):
        labels = as_tensor(target.classes)
        answers += [([labels[row >= row.max() - 2 * TOLERANCE] for row in own], None)]
        answers += [(own, TOLERANCE)]
    return answers


def _trial_rows(schema: Schema) -> tuple[dict[str, np.ndarray], Table]:
    """The same rows as the file takes them, and as the model does."""
    rng, feed = np.random.default_rng(0), {}
    frame: dict[str, Any] = {column.name: np.full(N_ROWS, np.nan) for column in schema.columns}
    for j in schema.needed:
        column, is_odd = schema.columns[j], rng.random(N_ROWS) < 0.1
        if isinstance(column, Categorical):
            known = rng.choice(np.array(column.categories or [""], object), N_ROWS)
            known[::4] = [f"\xa0{name.swapcase()}"[:MAX_CHARACTERS] for name in known[::4]]
            odd = np.array(["", "none of the categories"], object)[rng.integers(2, size=N_ROWS)]
            feed[column.name] = frame[column.name] = np.where(is_odd, odd, known)
            continue
        knots = schema.scaling.knots[schema.sources.index(j)]
        places = rng.uniform(0, len(knots) - 1, N_ROWS)
        values = np.interp(
            np.where(places % 1 < 0.5, places // 1, places), range(len(knots)), knots
        )
        odd = rng.choice([np.nan, knots[0] - 1, knots[-1] + 1], N_ROWS)
        feed[column.name] = frame[column.name] = values = np.where(is_odd, odd, values)
        if isinstance(column, Datetime | Duration):
            is_date = isinstance(column, Datetime)
            feed[column.name] = seconds = (values * (86_400 if is_date else 1)).round()
            typed = pd.Series(seconds.astype("M8[s]" if is_date else "m8[s]"))
            frame[column.name] = typed.dt.tz_localize("UTC") if is_date else typed
    table = Table(pd.DataFrame(frame))
    table.misfits = (
        schema.new_misfits()
    )  # These rows are odd on purpose, so nothing is said of them.
    return feed, table
