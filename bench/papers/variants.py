"""Ways to give AGATa a better chance."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tabaug import methods, ops
from tabaug.methods.guided import FLOOR
from tabaug.nn import Predictor
from tabaug.recipes.paper import Paper, PaperPlan
from tabaug.tables.targets import Targets


def waits(q: Tensor, k: Tensor) -> Tensor:
    """[B, F], whose lowest are a sample of the columns, at odds that fall with [CLS]'s attention."""
    scores = ops.feature_scores_qk(q[:, :, :1], k, skip=1)
    return torch.empty_like(scores).exponential_() * (scores + FLOOR * scores.mean(1, keepdim=True))


class Cls(methods.Agata):
    """Scores from the one query that the loss trains."""

    def corrupt(self, x: Tensor, qk: Sequence[Tensor]) -> Tensor:
        return super().corrupt(x, (qk[0][:, :, :1], qk[1]))


class Sampled(methods.Agata):
    """Columns drawn by those scores, so that an ignored one is sometimes left to be noticed."""

    def corrupt(self, x: Tensor, qk: Sequence[Tensor]) -> Tensor:
        return self.augment(x, waits(*qk), **self.options)[0]


class Informed(Sampled):
    """The scores are those of a `scorer` that was trained on the labels."""

    def __init__(self, backbone: nn.Module, scorer: nn.Module) -> None:
        super().__init__(backbone, selection="random")
        self.scorer: Any = copy.deepcopy(scorer).requires_grad_(False)

    def corrupt(self, x: Tensor, qk: Sequence[Tensor]) -> Tensor:
        return super().corrupt(x, self.scorer.eval().qk(x))


class SampledCells(methods.Supervised):
    def scores(self, x: Tensor) -> Tensor:
        return waits(*self.predictor.backbone.qk(x))


class SampledFinetuning(Paper):
    """With `corrupt_finetuning`, the network's own attention draws the columns."""

    def objective(self, network: Predictor, targets: Targets, plan: PaperPlan) -> nn.Module:
        return SampledCells(network, targets, plan.row_share)
