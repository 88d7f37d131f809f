"""A teacher: a Gaussian process, which learns how much each column and each kind of likeness counts.

Its kernel is a weighted sum of a linear and a Laplace kernel on the weighted columns, a Laplace kernel
on the encoder's hidden layers, and, if most rows have no label, walks on the graph of neighbours.
Rows of one unit also share some noise, so that a group's rows do not pass for a pattern.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabaug.recipes.default import graph
from tabaug.recipes.default.points import as_points
from tabaug.recipes.default.teaching import Lesson
from tabaug.tables.targets import Targets
from tabaug.training.evaluate import in_chunks
from tabaug.training.examples import Examples

BANDWIDTH = 3.0  # where the rows lie about 1 from their mean
MAX_CHOOSING_ROWS, MAX_GRAPH_LABELS = 400, 1000
N_STEPS, RATE = 10, 0.6
COLUMN_SPREAD, PART_SPREAD = 1.0, 1.5  # of the priors on the weights' logarithms


class Weights(NamedTuple):
    """Of each feature [P], of each part of the kernel, and of a row's own noise and its unit's."""

    features: Tensor
    parts: Tensor
    noises: Tensor

    def covariance(self, rows: Tensor, fixed: Tensor, roots: Tensor, units: Tensor) -> Tensor:
        """Of the rows' targets, each times the root [n, 1] of its weight."""
        total = self.kernel(rows, rows, fixed)
        if units.shape != units.unique().shape:
            total = total + self.noises[1] * (units[:, None] == units)
        total = total * (roots * roots.T)
        total.diagonal().add_(self.noises[0])
        return total

    def kernel(self, rows: Tensor, others: Tensor, fixed: Tensor) -> Tensor:
        """Features [N, P] and [n, P], and the parts [J, N, n] that have no weights inside -> [N, n]."""
        rows, others = rows * self.features, others * self.features
        products = rows @ others.T
        linear, laplace, rest = self.parts[0], self.parts[1], self.parts[2:]
        total = torch.tensordot(rest, fixed, 1).addcmul_(linear, products).add_(1)  # an intercept
        return total.addcmul_(laplace, _laplace(rows, others, products))


@torch.no_grad()
def kernel_teacher(lesson: Lesson) -> Tensor:
    """Only a fold's own rows choose its weights and its confidence."""
    labelled, targets, n = lesson.labelled, lesson.targets, len(lesson.labelled.x)
    features, wholes = as_points(lesson.x, lesson.encoder.layout, slice(lesson.n_real))
    fixed = _fixed_parts(lesson, features)
    values, roots = targets.for_least_squares(labelled.y), labelled.weight.sqrt()[:, None]
    among = fixed(torch.arange(n, device=values.device))
    fits, units = [], torch.from_numpy(lesson.units).to(values.device)
    for own in lesson.folds:
        mean = labelled.weight[own] @ values[own] / labelled.weight[own].sum()
        centred = roots * (values - mean)
        # The weights that suit a table hardly depend on its length, so a sample will do.
        few = own[_whole_units(lesson.units[own.cpu().numpy()], MAX_CHOOSING_ROWS)]
        sample = among[:, few][..., few], roots[few], units[few]
        weights = _likeliest(features[few], wholes, *sample, centred[few])
        misses = _left_out_residuals(
            weights.covariance(features[few], *sample), centred[few], units[few]
        )
        power = _best_power(targets, values[few] - misses / roots[few], labelled.take(few))
        gram = weights.covariance(features[own], among[:, own][..., own], roots[own], units[own])
        factors = torch.zeros_like(values)
        factors[own] = roots[own] * torch.cholesky_solve(centred[own], _factor(gram))
        fits.append((weights, factors, mean, power))

    def predict(rows: Tensor) -> Tensor:
        parts = fixed(rows)
        outputs = [
            targets.from_least_squares(
                own.kernel(features[rows], features[:n], parts) @ factors + mean, power
            )
            for own, factors, mean, power in fits
        ]
        return targets.means(torch.stack(outputs, dim=1))

    return in_chunks(
        predict, torch.arange(len(features), device=values.device), 8 * n, values.device
    )


def _laplace(rows: Tensor, others: Tensor, products: Tensor) -> Tensor:
    squares = torch.add(rows.square().sum(1, keepdim=True) + 1e-3, products, alpha=-2)
    return squares.add_(others.square().sum(1)).clamp_(min=1e-3).sqrt_().div(-BANDWIDTH).exp_()


def _fixed_parts(lesson: Lesson, features: Tensor) -> Callable[[Tensor], Tensor]:
    """Positions among the lesson's rows -> their kernels [J, N, n] with the labelled rows."""
    encoder, n = lesson.encoder, len(lesson.labelled.x)

    def layers(x: Tensor) -> Tensor:
        return torch.cat(encoder.activations(encoder.cells(x[:, None])), dim=-1)[:, 0]

    hidden = in_chunks(layers, lesson.x, encoder.row_size, features.device)
    variances, means = torch.var_mean(hidden[: lesson.n_real], 0, correction=0)
    hidden = (hidden - means) * (variances.sum() + 1e-6).rsqrt()
    walks = features.new_empty(0, len(features), n)
    # Within a group, neighbours share their target, which says nothing of other groups.
    is_ungrouped = len(np.unique(lesson.units)) > 0.8 * n
    if is_ungrouped and n <= MAX_GRAPH_LABELS and lesson.n_real >= max(3 * n, 100):
        walks = 0.2 * graph.walk_kernels(features, n, lesson.n_real, lesson.backend)

    def parts(rows: Tensor) -> Tensor:
        own = hidden[rows]
        return torch.cat([_laplace(own, hidden[:n], own @ hidden[:n].T)[None], walks[:, rows]])

    return parts


def _likeliest(
    features: Tensor, wholes: Tensor, fixed: Tensor, roots: Tensor, units: Tensor, values: Tensor
) -> Weights:
    """The weights under which `values` [n, width] are likeliest, by a few steps of Adam."""
    n, n_columns, n_free = len(values), int(wholes.max()) + 1, max(1, values.shape[1] - 1)
    logs = values.new_zeros(n_columns + len(fixed) + 4, requires_grad=True)
    mean, square = torch.zeros_like(logs), torch.zeros_like(logs)
    usual = values.new_tensor([0.3, 1] + [1] * len(fixed) + [0.3, 0.3])

    def weights() -> Weights:
        parts = logs[n_columns:].exp() * usual
        # Without a floor under the noise, rounding could leave the kernel with no factorisation.
        return Weights(
            (logs[:n_columns] / 2).exp()[wholes], parts[:-2], parts[-2:] + 1e-3 * parts.sum()
        )

    for step in range(1, N_STEPS + 1):
        with torch.enable_grad():
            gram = weights().covariance(features, fixed, roots, units)
            # The slope of the negative log-likelihood, at the overall scale that suits the values.
            inverse = torch.cholesky_inverse(_factor(gram.detach()))
            solved = inverse @ values
            slope = (
                n_free / 2 * (inverse - n * solved @ solved.T / ((solved * values).sum() + 1e-12))
            )
            columns, parts = logs[:n_columns], logs[n_columns:]
            prior = (
                (columns - columns.mean()) / COLUMN_SPREAD
            ).square().sum() + columns.mean().square()
            prior = prior + (parts / PART_SPREAD).square().sum()
            (gradient,) = torch.autograd.grad((gram * slope).sum() + prior / 2, logs)
        mean.lerp_(gradient, 0.3)
        square.lerp_(gradient.square(), 0.1)
        rate = RATE * min(1, 2 * (1 - (step - 1) / N_STEPS)) / (1 - 0.7**step)
        logs.sub_(rate * mean / ((square / (1 - 0.9**step)).sqrt() + 1e-8))
    return weights()


def _best_power(targets: Targets, left_out: Tensor, rows: Examples) -> float:
    """For `from_least_squares`, by fitted values [N, width] that have not seen their `rows`."""

    def error(power: float) -> float:
        residuals = targets.residuals(targets.from_least_squares(left_out, power), rows.y)
        return float(residuals.square().sum(1) @ rows.weight)

    return min(torch.linspace(0.25, 4, 16).tolist(), key=error)


def _whole_units(units: np.ndarray, n_rows: int) -> Tensor:
    """At most `n_rows` positions, unit by unit in a random order, with few of any one unit."""
    turns = np.random.default_rng(0).permutation(units.max() + 1)[units]
    order = turns.argsort(kind="stable")
    if len(units) > n_rows:
        places = np.arange(len(order)) - turns[order].searchsorted(turns[order])
        order = order[places < n_rows // 20][:n_rows]
    return torch.from_numpy(order)


def _factor(gram: Tensor) -> Tensor:
    """Cholesky's. With many rows alike, rounding can outweigh the noise, which then grows."""
    for _ in range(12):
        lower, failure = torch.linalg.cholesky_ex(gram)
        if not failure:
            return lower
        gram = gram + 0.1 * gram.diagonal().diag()
    raise FloatingPointError("the Gaussian process has no solution: try a lower learning_rate")


def _left_out_residuals(gram: Tensor, values: Tensor, units: Tensor) -> Tensor:
    """[n, width]: each row's residual from a fit to `values` that lacks the row's unit.

    With A the inverse of `gram`, those of a unit U are A[U, U]^-1 (A values)[U].
    """
    inverse = torch.cholesky_inverse(_factor(gram))
    return torch.linalg.solve(inverse * (units[:, None] == units), inverse @ values)
