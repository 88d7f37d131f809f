"""What the default recipe makes of a problem before any member trains on it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from tabaug.recipes.default.statistics import with_statistics
from tabaug.recipes.default.trend import detrended
from tabaug.recipes.problem import Problem


def prepared(
    problem: Problem, folds_of: Callable[[Problem], list[Tensor]], seed: int, min_key_rows: int
) -> list[Problem]:
    """With a trend out of its targets, and statistics beside its rows: see `with_statistics`.

    `folds_of` gives the rows on which each fold trains.
    """
    earlier = np.arange(len(problem.labelled.x))
    if problem.relations.times is not None:
        earlier = folds_of(problem)[0].cpu().numpy()
    problem = detrended(problem, earlier)
    if not problem.layout.trends:  # What a trend leaves can be negative, and has no logarithm.
        problem = replace(problem, targets=problem.targets.suited_to(problem.labelled.y))
    return with_statistics(problem, lambda: folds_of(problem), seed, min_key_rows)
