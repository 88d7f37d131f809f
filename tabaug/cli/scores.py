"""Scores in words, for the terminal and the report."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tabaug.tables.targets import Classes, Outcome

_NAMES = {
    "auc": "AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
_RARE, _LOPSIDED = 0.05, 0.8  # shares of the rows


def named_scores(outcome: Outcome) -> list[tuple[str, str, str]]:
    """Each score's name, value and baseline, from the one that says most of this target down."""
    found, names = outcome.scores(), dict(_NAMES)
    if outcome.target.width == 2:
        names["average_precision"] += f" for {str(outcome.target.classes[outcome.positive])!r}"
    order = sorted((key for key in names if key in found), key=_lead(outcome, found).__ne__)
    return [(names[key], number(found[key]), number(found[f"baseline_{key}"])) for key in order]


def baseline_of(outcome: Outcome) -> str:
    return "the classes' shares" if isinstance(outcome.target, Classes) else "the mean"


def verdict(outcomes: Sequence[Outcome], rows: str) -> str:
    """For each target a sentence with its leading score, and the others under it."""
    lines = []
    for outcome in outcomes:
        (name, value, baseline), *others = named_scores(outcome)
        whose = f" of {outcome.target.name!r}" * (len(outcomes) > 1)
        lines.append(
            f"{rows} {name}{whose}: {value}, against {baseline} for always predicting "
            f"{baseline_of(outcome)}"
        )
        width = max(len(name) for name, *_ in others)
        lines += [f"  {name:{width}}  {value:>9}, against {base}" for name, value, base in others]
    return "\n".join(lines)


def number(value: float) -> str:
    """Four digits, or all of a whole number's.

    >>> [number(value) for value in (0.123456, 41234.5, float("nan"))]
    ['0.1235', '41,234', 'undefined']
    """
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _lead(outcome: Outcome, found: dict[str, float]) -> str:
    """Accuracy says little once one class has most rows, and AUC flatters the hunt for a rare one."""
    if "rmse" in found:
        return "rmse"
    if math.isnan(found["auc"]):
        return "accuracy"
    if outcome.target.width == 2:
        return "average_precision" if found["baseline_average_precision"] < _RARE else "auc"
    return "auc" if found["baseline_accuracy"] > _LOPSIDED else "accuracy"
