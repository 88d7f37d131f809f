"""A straight line in time, which the members leave out and which goes on past the last date."""

from dataclasses import replace

import numpy as np
import torch

from tabaug.recipes.default import levels
from tabaug.recipes.problem import Problem
from tabaug.tables.cells import spread
from tabaug.tables.placeholders import MAX_DISTANCE_DAYS
from tabaug.tables.statistics import Trend
from tabaug.training.examples import Examples

N_STRETCHES = 3
LEAST_ROWS, SAMPLE_ROWS, MOST_CONTROLS = 30, 5000, 200
LEAST_T = 4.0  # standard errors
YEAR = 365.25
MOST_DRIFT = 0.3  # a correlation with the time
REACH = 3  # the training spans for which a trend goes on


def detrended(problem: Problem, rows: np.ndarray) -> Problem:
    """The problem with its strongest steady trend, by the labelled `rows`, out of the targets."""
    clocks = [column for column, raw in problem.raw.items() if isinstance(raw, np.ndarray)]
    rows = rows[spread(len(rows), SAMPLE_ROWS)]
    trends = [trend for column in clocks if (trend := _trend(problem, column, rows))]
    if not trends:
        return problem
    trend = max(trends, key=lambda own: np.abs(own.slopes).sum() * np.ptp(own.bounds))
    problem, n = problem.extended([trend], trend(np.empty(0), problem.raw)), trend.width

    def rest(rows: Examples) -> Examples:
        return rows._replace(y=rows.y - rows.x[:, -n:])

    validation = problem.validation and rest(problem.validation)
    return replace(problem, labelled=rest(problem.labelled), validation=validation)


def _trend(problem: Problem, column: int, rows: np.ndarray) -> Trend | None:
    rows = rows[np.isfinite(problem.raw[column][rows])]
    times = problem.raw[column][rows]
    if len(rows) < LEAST_ROWS:
        return None
    knots = np.quantile(times, np.linspace(0.005, 0.995, N_STRETCHES + 1), method="nearest")
    if not np.diff(knots).all():
        return None
    span, own = knots[-1] - knots[0], problem.labelled.take(torch.from_numpy(rows))
    y, controls = own.y.cpu().double().numpy(), _controls(problem, own.x, column)
    # A column that drifts with the time, as another date does, can both fake a trend and hide one.
    limits = MOST_DRIFT * len(times) * times.std() * controls.std(0)
    drifts = np.abs((times - times.mean()) @ controls) > limits
    always = np.ones((len(times), 1))
    is_date = problem.sources.count(problem.sources[column]) > 1
    if is_date and span > 2 * YEAR:  # Seasons are no trend.
        angles = 2 * np.pi / YEAR * times[:, None] * [1, 2]
        always = np.c_[always, np.sin(angles), np.cos(angles)]
    stretches = (times[:, None].clip(knots[:-1], knots[1:]) - knots[:-1]) / span
    designs = np.c_[always, controls], np.c_[always, controls[:, ~drifts]]
    both = np.array([_fit_steady_slopes(stretches, design, y) for design in designs])
    slopes = np.where(both.prod(0) > 0, np.sign(both[0]) * np.abs(both).min(0) / span, 0)
    bounds = float(knots[0] - REACH * span), float(knots[-1] + REACH * span)
    has_stray_date = max(knots[0] - times.min(), times.max() - knots[-1]) > span  # as 9999 is
    if has_stray_date or not slopes.any():
        return None
    trend = Trend((column,), slopes, float(times.mean()), bounds)
    if not is_date:
        return trend
    # The column may have kept a placeholder, if unlabeled rows had it or an older encoder reads it.
    max_distance = np.abs(times - trend.centre).max() + MAX_DISTANCE_DAYS
    return replace(trend, reach=float(max_distance / np.ptp(bounds)))


def _fit_steady_slopes(stretches: np.ndarray, controls: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[T]: each target's steady slope, from the rows in which that target is not NaN."""
    slopes, min_rows = np.zeros(y.shape[1]), max(LEAST_ROWS, controls.shape[1] + N_STRETCHES + 1)
    masks, mask_indices = np.unique(~np.isnan(y), axis=1, return_inverse=True)
    for index, rows in enumerate(masks.T):
        if rows.sum() >= min_rows:
            targets = mask_indices == index
            slopes[targets] = _steady(stretches[rows], controls[rows], y[rows][:, targets])
    return slopes


def _steady(stretches: np.ndarray, controls: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[T]: the slope over all `stretches` of time, as far as each of them bears it out."""
    (slope,), (error,) = _slopes(stretches.sum(1, keepdims=True), controls, y)
    local = _slopes(stretches, controls, y)[0] * np.sign(slope)
    size = np.minimum(abs(slope), 2 * local.min(0))
    return np.where(size > LEAST_T * error, size * np.sign(slope), 0)


def _controls(problem: Problem, x: torch.Tensor, column: int) -> np.ndarray:
    """The other columns, as numbers."""
    layout, sources = problem.layout, problem.sources
    others = [j for j in range(layout.n_numeric) if sources[j] != sources[column]]
    categories = levels.one_hot(x, layout, levels.commonest(x, layout, levels.MANY_LEVELS))
    values = torch.cat([x[:, others].nan_to_num(0.0), *categories], dim=1).cpu().double().numpy()
    return values[:, : min(MOST_CONTROLS, len(x) // 4)]


def _slopes(
    wanted: np.ndarray, controls: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares factors [W, T] of the `wanted` columns, and their standard errors."""
    design = np.c_[wanted, controls]
    inverse = np.linalg.inv(design.T @ design + 1e-3 * np.eye(design.shape[1]))
    factors = inverse @ (design.T @ y)
    variance = np.square(y - design @ factors).sum(0) / (len(y) - design.shape[1])
    n = wanted.shape[1]
    return factors[:n], np.sqrt(inverse.diagonal()[:n, None] * variance)
