"""Encoded rows as points, between which a distance means something."""

import torch
from torch import Tensor

from tabaug.layout import Layout
from tabaug.recipes.default import levels

MOST_LEVELS = 32


def as_points(x: Tensor, layout: Layout, usual: slice = slice(None)) -> tuple[Tensor, Tensor]:
    """Points [N, P], in which all columns vary alike, and for each of the P a number for its column.

    The `usual` rows lie about 1 from their mean, which is 0. A statistic counts as a column of its
    own, and a text's other numbers as one.
    """
    found = levels.commonest(x[usual], layout, MOST_LEVELS)
    statistics = range(layout.n_columns, layout.n_columns + len(layout.statistics))
    numbers, flags = [*range(layout.n_numeric), *statistics], [*layout.with_missing]
    owners = numbers + flags + [j for j, own in enumerate(found, layout.n_numeric) for _ in own]
    points = x[:, owners]  # The only copy of `x`, which may have 10,000 rows of a wide table.
    values, indicators = points.tensor_split([len(numbers)], dim=1)
    values.nan_to_num_(0.0)
    indicators.copy_(torch.cat([x[:, flags].isnan(), *levels.one_hot(x, layout, found)], dim=1))
    wholes = [*layout.wholes[: layout.n_columns], *statistics]
    columns = torch.tensor([wholes[j] for j in owners]).unique(return_inverse=True)[1]
    variances, means = torch.var_mean(points[usual], 0, correction=0)
    spreads = columns.bincount(variances.cpu())  # A CPU adds in the same order every time.
    scales = ((spreads + 0.1) * len(spreads)).rsqrt()[columns]
    return points.sub_(means).mul_(scales.to(x)), columns.to(x.device)
