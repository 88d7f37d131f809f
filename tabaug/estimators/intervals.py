"""Conformal intervals (Lei et al. 2018), from the errors on held-out rows.

A sparse additive model says how large a row's error tends to be. Each held-out error is divided by what
such a model, fitted to other rows, expects of it. A quantile of these ratios then gives the interval,
and is taken apart for small and for large predictions, whose errors seldom have one shape.

Rows of one group are not exchangeable with those of a new group, so each group has the same weight in
the quantile (hierarchical conformal prediction).
"""

import math
from itertools import pairwise
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from sklearn.linear_model import Lasso

from tabaug.layout import Layout
from tabaug.messages import TableError

MOST_ROWS, MOST_TERMS, MOST_LEVELS = 5000, 256, 12
N_PARTS = 5
KNOTS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
MOST_BANDS, MISSES_A_BAND = 5, 12  # a quantile with fewer rows beyond it is too noisy
PENALTY = 0.35  # in units of the largest effect that chance would give a term
FAVOUR = 3.0  # the prediction's own terms have that much less of it
SHIFT = 0.3  # of the median error, under a logarithm that must take zeros


class Intervals(NamedTuple):
    """For one target, in its encoded units.

    Attributes:
        terms: [J, 3]: a column of the prediction beside the encoded row, and two values. The term
            rises from 0 to 1 between them, or if they are equal is 1 at that value.
        factors: [J], on the terms, whose sum is the logarithm of a row's scale.
        predictions, ratios, group_ids: of the held-out rows, in the order of the first.
    """

    terms: np.ndarray
    factors: np.ndarray
    predictions: np.ndarray
    ratios: np.ndarray
    group_ids: np.ndarray

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        predictions: np.ndarray,
        y: np.ndarray,
        units: np.ndarray,
        layout: Layout,
    ) -> Self:
        """From held-out rows in random order. Rows of one of `units` never vouch for each other."""
        group_ids = np.unique(units, return_inverse=True)[1].astype(np.int32)
        if not len(y):
            return cls(np.empty((0, 3)), np.empty(0), predictions, y, group_ids)
        rows, errors = np.c_[predictions, x], np.abs(y - predictions).astype(np.float64)
        sizes = np.log(errors + SHIFT * np.median(errors) + 1e-6)
        terms = _terms(rows[:MOST_ROWS], layout)
        values = _values(rows[:MOST_ROWS], terms)
        parts = group_ids % N_PARTS
        factors = np.zeros((N_PARTS, len(terms)))
        for part in range(N_PARTS):
            others = np.flatnonzero(parts[:MOST_ROWS] != part)
            factors[part] = _lasso(values[others], sizes[others], terms[:, 0] == 0)
        factors, terms = factors[:, factors.any(0)], terms[factors.any(0)]
        centred = _values(rows, terms)
        centre = centred.mean(0)
        logs = ((centred - centre) * factors[parts]).sum(1) + centre @ factors.mean(0)
        ratios, order = errors / np.exp(logs), predictions.argsort(kind="stable")
        ratios = ratios[order].astype(np.float32)
        return cls(terms, factors.mean(0), predictions[order], ratios, group_ids[order])

    def half_widths(self, x: np.ndarray, predictions: np.ndarray, coverage: float) -> np.ndarray:
        """[N], for encoded rows and what is predicted of them."""
        starts, quantiles = self._compute_bands(coverage)
        scales = np.ones(len(x))
        for term, factor in zip(self.terms, self.factors, strict=True):
            column = x[:, int(term[0]) - 1] if term[0] else predictions
            scales *= np.exp(factor * _term(column, *term[1:]))
        return scales * quantiles[self.predictions[starts].searchsorted(predictions)]

    def _compute_bands(self, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        """The index at which each band after the first starts, and the quantile of each band."""
        row_count, group_count = len(self.ratios), len(np.unique(self.group_ids))
        miss_count = group_count * min(coverage, 1 - coverage)
        for band_count in range(int(np.clip(miss_count / MISSES_A_BAND, 1, MOST_BANDS)), 0, -1):
            starts = np.arange(1, band_count) * row_count // band_count
            bands = zip(
                np.split(self.ratios, starts), np.split(self.group_ids, starts), strict=True
            )
            quantiles = np.array([_compute_quantile(*band, coverage) for band in bands])
            if np.isfinite(quantiles).all():  # A few large groups can fill a narrow band.
                return starts, quantiles
        unit, remedy = "rows", "labels"
        if group_count < row_count:
            unit, remedy = "groups", "groups (identical rows count as one)"
        raise TableError(
            f"a coverage of {coverage:g} takes {math.ceil(coverage / (1 - coverage) - 1e-6):,} "
            f"held-out {unit}, and the fit had {group_count:,}: ask for less, or fit with more {remedy}"
        )


def check_coverage(coverage: float) -> None:
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, as 0.9 does, and is {coverage!r}")


def _compute_quantile(ratios: np.ndarray, group_ids: np.ndarray, coverage: float) -> float:
    """The ratio that a row of a new group stays within at that rate, or infinity if there is none.

    Each group has a total weight of 1, and the new group puts its own at infinity.
    """
    _, indices, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    order = ratios.argsort()
    cumulative_weights = (1 / sizes[indices[order]]).cumsum()
    rank = cumulative_weights.searchsorted((len(sizes) + 1) * coverage - 1e-9)
    return float(ratios[order[rank]]) if rank < len(ratios) else math.inf


def _term(column: np.ndarray, low: float, high: float) -> np.ndarray:
    if np.isnan(low):
        return np.isnan(column)
    if low == high:
        return column == low
    return np.nan_to_num(((column - low) / (high - low)).clip(0, 1), nan=0.5)


def _values(rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
    values = np.empty((len(terms), len(rows)), np.float32)
    for own, (column, *ends) in zip(values, terms, strict=True):
        own[:] = _term(rows[:, int(column)], *ends)
    return values.T


def _terms(rows: np.ndarray, layout: Layout) -> np.ndarray:
    terms = [(1 + column, np.nan, np.nan) for column in layout.with_missing]
    for column, values in enumerate(rows.T[: 1 + layout.n_columns]):
        if column > layout.n_numeric:
            codes, counts = np.unique(values, return_counts=True)
            terms += [(column, code, code) for code in codes[np.argsort(-counts)[:MOST_LEVELS]]]
        elif len(known := np.sort(values[~np.isnan(values)])):
            knots = np.unique(known[(np.array(KNOTS) * len(known)).astype(int)])
            terms += [(column, *ends) for ends in pairwise(knots)]
    return np.array(terms, np.float64).reshape(-1, 3)


def _lasso(values: np.ndarray, sizes: np.ndarray, is_favoured: np.ndarray) -> np.ndarray:
    """Factors [J] on the terms. Most are 0, since a term must stand out from J tries of chance."""
    factors = np.zeros(values.shape[1])
    if len(values) < 20 or not len(factors) or not sizes.std():
        return factors
    gains = np.where(is_favoured, FAVOUR, 1) / (values.std(0) + 0.02)
    scaled, sizes = (values - values.mean(0)) * gains, (sizes - sizes.mean())
    best = np.argsort(-np.abs(sizes @ scaled), kind="stable")[:MOST_TERMS]
    alpha = PENALTY * sizes.std() * (2 * math.log(1 + len(factors)) / len(values)) ** 0.5
    lasso = Lasso(alpha, fit_intercept=False, precompute=True, tol=1e-2)
    factors[best] = lasso.fit(scaled[:, best], sizes).coef_
    return factors * gains
