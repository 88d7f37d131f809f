"""What a fitted model remembers of its held-out rows, and how outcomes become scores."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabaug.messages import listing
from tabaug.tables.cells import spell
from tabaug.tables.spelling.labels import label
from tabaug.tables.targets import Classes, Outcome, Target, Targets


class NotKeptError(ValueError, AttributeError):
    """Asked of a model that lacks it. As an `AttributeError`, it lets `hasattr` say no."""


class HeldOut(NamedTuple):
    """The encoded targets [N, T] of those rows, the means [N, width] predicted, and their weights."""

    y: np.ndarray
    means: np.ndarray
    weight: np.ndarray

    def outcomes(self, targets: Targets) -> list[Outcome]:
        outcomes = []
        for target, y, means in zip(targets, self.y.T, targets.apart(self.means), strict=True):
            rows = ~np.isnan(y)
            outcome = build_outcome(target, target.decode(y[rows]), means[rows], self.weight[rows])
            outcomes.append(outcome._replace(is_held_out=True))
        return outcomes


def build_outcome(target: Target, y: np.ndarray, means: np.ndarray, weight: np.ndarray) -> Outcome:
    """From the user's values `y`, of which there may be none."""
    truths = target.truths(y) if len(y) else np.empty(0, np.intp)
    return Outcome(target, truths, target.predicted(means), weight)


def positive_of(target: Any, pos_label: Any) -> int:
    """The index of that one of two classes, by default the second."""
    if pos_label is None:
        return 1
    if not isinstance(target, Classes) or target.width != 2:
        raise ValueError("only a target of two classes has a positive one")
    labels = target.classes.tolist()
    for names, wanted in (
        (labels, pos_label),
        ([label(spell(own)) for own in labels], label(spell(pos_label))),
    ):
        if wanted in names:
            return names.index(wanted)
    raise ValueError(f"the positive class must be one of {listing(labels)}, not {pos_label!r}")


def scores_of(outcomes: Sequence[Outcome]) -> dict[str, float]:
    return of_all([own.scores() for own in outcomes], [own.target for own in outcomes])


def average_scores(scores: Iterable[float]) -> float:
    """The mean of those that are not NaN, or NaN if all are."""
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def of_all(each: Sequence[dict[str, float]], targets: Iterable[Any]) -> dict[str, float]:
    """For several targets, the mean of each figure, and then each target's as `<figure>_<name>`."""
    scores = {name: average_scores([own[name] for own in each]) for name in each[0]}
    for target, own in zip(targets, each if len(each) > 1 else (), strict=False):
        scores |= {f"{name}_{target.name}": value for name, value in own.items()}
    return scores
