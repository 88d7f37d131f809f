"""One small network that imitates a fitted model, on real rows and on rows near them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabaug.layout import Layout
from tabaug.methods.corruption import Corruption
from tabaug.nn import Ensemble, PackedMLP, build
from tabaug.nn.packed_cells import find_ties
from tabaug.recipes.default.plan import BETAS, MANY_OUTPUTS, RANK
from tabaug.recipes.default.teaching import Imitation
from tabaug.tables.targets import Targets
from tabaug.training.batches import TensorBatches
from tabaug.training.run import Run
from tabaug.training.stage import Schedule, Stage

N_ROWS, MOST_CELLS = (100_000, 500_000), 1 << 27
STEPS, LEAST_EPOCHS, BATCH = 4000, 4, 256
SWAPPED = 0.15  # of a row's cells
JITTERED, JITTER = 0.3, 0.2  # a share of the rows, and the noise on half of their scaled numbers
BLANKED = 0.05  # of the rows, which lose a cell, since the given ones may have none missing
FREQUENCIES = (0.05, 3.0)  # from smooth to detailed, which one network must be at once


@dataclass(frozen=True)
class DistillPlan:
    """The student's sizes, and how many rows the teacher answers for it."""

    sizes: dict[str, int]
    n_rows: int
    distill: Stage

    @classmethod
    def of(cls, x: Tensor, targets: Targets, d_model: int, n_layers: int) -> "DistillPlan":
        n_rows = max(N_ROWS[0], min(2 * len(x), N_ROWS[1]))
        n_rows = min(n_rows, 200 * len(x), max(BATCH, MOST_CELLS // (x.shape[1] + targets.width)))
        stage = Stage(
            "distill",
            max(LEAST_EPOCHS, min(40, math.ceil(STEPS * BATCH / n_rows))),
            BATCH,
            learning_rate=0.01,
            weight_decay=0.05,
            betas=BETAS,
            schedule=Schedule(start=0.05, warm_up=0.03, cool_down=0.7),
            whitened_width=2 * BATCH,
        )
        return cls({"d_model": d_model, "n_layers": n_layers}, n_rows, stage)


def distilled(
    run: Run,
    plan: DistillPlan,
    teacher: nn.Module,
    targets: Targets,
    x: Tensor,
    answer: Callable[[Tensor], Tensor],
) -> Ensemble:
    """A network of one member. `answer` gives the teacher's means for encoded rows like `x`."""
    layout = build.backbone_of(teacher).layout
    with run.seeded("distill"):
        rows, student = _near(x, plan.n_rows, layout), _student(plan, teacher, targets, x)
    build.use_backend(student, run.kernels)
    means = answer(rows)
    if layout.trends:  # The student adds them itself.
        means -= student.trends(rows)
    batches = TensorBatches(
        rows.to(run.device), means[:, None].to(run.device), batch_size=plan.distill.batch_size
    )
    run.train(plan.distill, Imitation(student.to(run.device)), batches)
    return student


def _near(x: Tensor, n_rows: int, layout: Layout) -> Tensor:
    """Up to half are rows of `x`, and the others are corrupted copies."""
    rows, augment = x[torch.randperm(max(n_rows, len(x)))[:n_rows] % len(x)], Corruption(layout)
    n_real = min(len(x), n_rows // 2)
    rows[:n_real] = x[torch.randperm(len(x))[:n_real]]
    copies = rows[n_real:]
    ends = [int(share * len(copies)) for share in (JITTERED, JITTERED + BLANKED)]
    jittered, blanked, swapped = copies.tensor_split(ends)
    numbers = jittered[:, : layout.n_plain]
    numbers += JITTER * torch.randn_like(numbers) * (torch.rand_like(numbers) < 0.5)
    columns = torch.randint(layout.n_columns, (len(blanked), 1))
    blanked.scatter_(1, columns, torch.where(columns < layout.n_numeric, math.nan, 0.0))
    swapped.copy_(augment(swapped, ratio=SWAPPED, mode="shuffle", donors=x)[0])
    return rows


def _student(plan: DistillPlan, teacher: nn.Module, targets: Targets, x: Tensor) -> Ensemble:
    """It starts with an ensemble's vectors for categories and ties, which `x` may not all have."""
    theirs = build.backbone_of(teacher)
    if isinstance(theirs, PackedMLP):
        config = {name: theirs.config[name] for name in ("ties", "numeric_embedding", "constants")}
    else:
        config = {"ties": find_ties(x[:, : PackedMLP(theirs.layout).cells.n_periodic])}
    backbone = PackedMLP(theirs.layout, **config, **plan.sizes, dropout=0.0)  # type: ignore[arg-type]
    if isinstance(teacher, Ensemble):
        best = int(teacher.shares.argmax())
        weights = teacher.backbone.cells.state_dict()
        backbone.cells.load_state_dict({k: v[best : best + 1] for k, v in weights.items()})
    frequency = backbone.cells.frequency.detach()
    frequency[:] = torch.from_numpy(np.geomspace(*FREQUENCIES, frequency.shape[2]))[:, None]
    return Ensemble(backbone, targets, RANK if targets.width > MANY_OUTPUTS else None)
