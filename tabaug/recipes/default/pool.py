"""Each family's share of the prediction, and the factor that calibrates it."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tabaug.nn.constants import TUNED
from tabaug.nn.ensemble import Ensemble
from tabaug.recipes.default.members import Measure
from tabaug.tables.targets import Targets
from tabaug.tables.targets.quantity import normal_log_likelihood
from tabaug.training.examples import Examples

SHARE_STEPS = 8
LEAST_SHARE = 0.06  # a family with less would cost prediction more than it adds
CALIBRATION_SPREAD = 0.25  # of the prior on the factor's logarithm


class Pool(NamedTuple):
    """Row k is chosen without fold k, and so can score it. The last row is chosen by all folds.

    Attributes:
        shares: [K + 1, G].
        calibration: [K + 1, T].
    """

    shares: Tensor
    calibration: Tensor

    @classmethod
    def even(cls, network: Ensemble, n_folds: int) -> Self:
        shares = network.shares.view(-1, n_folds).sum(1)
        return cls(shares.expand(n_folds + 1, -1), network.calibration.expand(n_folds + 1, -1))


def fit_pool(
    over_rows: Callable[[Measure], Tensor],
    targets: Targets,
    held: Examples,
    is_shared: bool = False,
    units: np.ndarray | None = None,
) -> Pool:
    """From the `held` rows [V, K, ...], which `over_rows` measures.

    Each value is a mean over a grid, weighted by likelihood, and not the grid's best point. With
    many rows the two agree; with few, the shares stay near even and the factor near 1.

    Shares that will score a fold count the `units` [V, K], not the rows. A few groups would otherwise
    select a family decisively, and its chance success on one fold correlates with that on another.
    """
    weight, n_folds = held.weight, held.weight.shape[1]
    choosers = 1 - torch.eye(n_folds + 1, n_folds, device=weight.device)
    weights = [_effective((weight * folds).flatten()) for folds in choosers]
    if is_shared:  # Every fold holds the same rows, which must count once.
        weights = [weights[-1] / n_folds] * len(weights)

    def residual_products(outputs: Tensor, y: Tensor) -> Tensor:
        residuals = targets.residuals(outputs, y[:, :, None])
        return residuals @ residuals.mT

    products = over_rows(residual_products).flatten(0, 1)
    max_counts = [math.inf] * len(weights)
    if units is not None and not is_shared:
        max_counts[:-1] = [len(np.unique(np.delete(units, k, axis=1))) for k in range(n_folds)]
    shares = torch.stack([*map(partial(_shares, products), weights, max_counts)])
    logs = torch.linspace(-1, 1, 41, device=weight.device)

    def scaled_losses(outputs: Tensor, y: Tensor) -> Tensor:
        pooled = targets.pool(outputs, shares[:-1], TUNED.least_probability)
        return torch.stack([targets.losses(pooled * factor, y) for factor in logs.exp()], dim=2)

    losses = over_rows(scaled_losses).flatten(0, 1)  # [rows, grid, T]
    is_missing = held.y.isnan().flatten(0, 1).float()
    prior = -((logs[:, None] / CALIBRATION_SPREAD) ** 2) / 2
    likelihoods = (
        targets.log_likelihoods(torch.tensordot(own, losses, 1), own.sum() - own @ is_missing)
        for own in weights
    )
    return Pool(
        shares, torch.stack([(logs @ (own + prior).softmax(0)).exp() for own in likelihoods])
    )


def _effective(weight: Tensor) -> Tensor:
    """Rescaled to sum to the number of equal rows that they are worth."""
    return weight * weight.sum() / weight.square().sum()


@cache
def _grid(n_families: int) -> Tensor:
    """[points, G]: every way to deal out SHARE_STEPS equal parts."""
    deals = combinations_with_replacement(range(n_families), SHARE_STEPS)
    return (
        torch.tensor([[deal.count(g) for g in range(n_families)] for deal in deals]) / SHARE_STEPS
    )


def _shares(products: Tensor, weight: Tensor, max_count: float) -> Tensor:
    """Shares s sum to 1, so with a row's `products` R [G, G], its squared error is s'Rs."""
    grid = _grid(products.shape[1]).to(products)
    # Where a few rows hold most of the error, only they tell the families apart. This counts such
    # rows, and comes to all of them if the errors are normal.
    errors = products.mean((1, 2)) * weight + 1e-12
    n_telling = weight.sum().minimum(3 * errors.sum().square() / errors.square().sum())
    squares = (grid @ torch.tensordot(weight, products, dims=1) * grid).sum(1)
    shares = normal_log_likelihood(squares, n_telling.clamp(max=max_count)).softmax(0) @ grid
    shares = shares.where(shares >= min(LEAST_SHARE, 0.5 / len(shares)), 0)
    return shares / shares.sum()
