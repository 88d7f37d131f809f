"""The papers' recipe: pretrain by one method, then fine-tune one network with early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabaug import methods
from tabaug.layout import Layout
from tabaug.nn import BACKBONES, Backbone, Predictor
from tabaug.recipes.importances import Passes, Updates
from tabaug.recipes.problem import Fitted, Problem, remembered
from tabaug.recipes.recipe import (
    SIZES,
    Plan,
    Recipe,
    Rows,
    corrupted_share,
    given,
    or_else,
    taken_by,
)
from tabaug.settings import METHOD_KEYWORDS, Settings
from tabaug.tables.targets import Targets
from tabaug.training.batches import TensorBatches
from tabaug.training.budget import affordable
from tabaug.training.evaluate import in_chunks
from tabaug.training.examples import Examples
from tabaug.training.monitors import CrossSelection, EarlyStopping
from tabaug.training.run import Run
from tabaug.training.stage import Stage

PRETRAIN_STEPS = 2000
MAX_EPOCHS = 200
N_PARTS = 5
MAX_CROSS_SELECTED_UNITS = 100
"""With more held-out rows or groups, choosing the epoch by them barely inflates their score."""


@dataclass(frozen=True)
class PaperPlan(Plan):
    """`row_share` of the rows are corrupted in fine-tuning."""

    row_share: float


class Paper(Recipe):
    """A method's class may name its `default_backbone` and its `batch_size`."""

    name = "paper"
    finetuning_keywords = ("corrupt_finetuning",)

    def plan(self, rows: Rows, layout: Layout, settings: Settings) -> PaperPlan:
        method = getattr(self.method, "func", self.method)  # the class inside a `partial`
        backbone = settings.backbone or getattr(method, "default_backbone", "mlp")
        size = settings.batch_size or getattr(method, "batch_size", 256)
        epochs = min(
            MAX_EPOCHS, math.ceil(PRETRAIN_STEPS / -(-rows.total // (size * rows.n_ranks)))
        )
        n_train = rows.labelled - (0 if rows.has_validation else rows.labelled // N_PARTS)
        rate = given(settings, "learning_rate")
        return PaperPlan(
            backbone=backbone,
            sizes=taken_by(BACKBONES[backbone], given(settings, *SIZES)),
            options=taken_by(self.method, given(settings, *METHOD_KEYWORDS)),
            pretrain=Stage("pretrain", or_else(settings.pretrain_epochs, epochs), size, **rate),
            finetune=Stage(
                "finetune",
                or_else(settings.finetune_epochs, MAX_EPOCHS),
                settings.batch_size or min(256, max(32, n_train // 16)),
                time_share=0.9,
                **rate,
            ),
            patience=settings.patience,
            n_folds=1,
            n_parts=N_PARTS,
            row_share=corrupted_share(rows.labelled) if settings.corrupt_finetuning else 0.0,
        )

    def objective(self, network: Predictor, targets: Targets, plan: PaperPlan) -> nn.Module:
        """What fine-tuning lowers."""
        return methods.Supervised(network, targets, plan.row_share)

    def finetune(self, run: Run, plan: PaperPlan, problem: Problem, backbone: Backbone) -> Fitted:
        targets, split = problem.targets, problem.split(run, 1, plan.n_parts)
        backbone.requires_grad_(not problem.freeze_encoder)
        with run.seeded("head"):
            network = Predictor(backbone, targets.width).to(run.device).eval()

        def error_of(own: nn.Module, held: Examples) -> Tensor:
            """The squared error, or Brier score. Log loss turns up while accuracy still rises."""
            x, y, weight = (tensor[:, 0] for tensor in held)

            def squares(rows: Tensor) -> Tensor:
                return targets.residuals(own(x[rows]), y[rows]).square().sum(1) / len(targets)

            every = torch.arange(len(x), device=run.device)
            return in_chunks(squares, every, network.row_size, run.device) @ weight / weight.sum()

        held = affordable(run, split.held, partial(error_of, network))

        def build_loss(rows: Examples) -> Callable[[nn.Module], float]:
            return lambda average: error_of(average, rows).item()

        unit_ids = np.unique(split.units[:, 0], return_inverse=True)[1]
        # Each half of a small holdout is scored at the epoch that the other half selects. The
        # checkpoints of format 2 lack those weights.
        is_odd = torch.from_numpy(unit_ids[: len(held.x), None] % 2 == 1).to(run.device)
        if (
            not split.is_shared
            and unit_ids.max() < MAX_CROSS_SELECTED_UNITS
            and run.first_format > 2
        ):
            halves = [held._replace(weight=held.weight * mask) for mask in (is_odd, ~is_odd)]
            monitor: EarlyStopping = CrossSelection(
                network, build_loss(held), plan.patience, [*map(build_loss, halves)]
            )
        else:
            monitor = EarlyStopping(network, build_loss(held), plan.patience)
        run.train(
            plan.finetune,
            self.objective(network, targets, plan).to(run.device),
            TensorBatches(
                *problem.labelled.take(split.train[0]), batch_size=plan.finetune.batch_size
            ),
            monitor,
        )

        def measured(rows: Examples, measure: Callable[[Tensor], Tensor]) -> Tensor:
            def measure_with(scored: nn.Module) -> Tensor:
                x, size = rows.x[:, 0], network.row_size
                return in_chunks(lambda own: measure(scored(own)), x, size, run.device)[:, None]

            if not isinstance(monitor, CrossSelection):
                return measure_with(network)
            by_odd, by_even = (measure_with(monitor.build_network(index)) for index in (0, 1))
            return torch.where(is_odd[: len(rows.x), None], by_even, by_odd)

        return Fitted(
            network,
            held,
            split.units,
            measured(held, targets.guesses),
            measured(remembered(held, targets), targets.means),
            problem.importances(run, _for_importances(network), held),
            split.is_held_out,
            targets,
        )


def _for_importances(network: Any) -> Passes | Updates:
    mlp = network.backbone
    if not hasattr(mlp, "input_weights"):
        return Passes(network, network.row_size)
    weights = mlp.input_weights().detach()
    return Updates(
        features=lambda x: mlp.features(x)[:, None],
        owners=torch.tensor(mlp.cells.owners, device=weights.device),
        weights=weights,
        finish=lambda products: network.head(mlp.from_products(products)),
        row_size=len(weights) * mlp.width + network.n_outputs,
    )
