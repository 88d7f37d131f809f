"""The default recipe's sizes, which follow from the number of rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tabaug.layout import Layout
from tabaug.nn import PackedMLP
from tabaug.recipes.recipe import SIZES, Plan, Rows, corrupted_share, given, or_else, taken_by
from tabaug.settings import Settings
from tabaug.training.stage import Schedule, Stage

DETAILED_ROWS = 500  # with fewer labels, no detail can be told from noise
MAX_KERNEL_ROWS = 2500  # a Gaussian process takes cubic time
MAX_TREE_ROWS, MAX_TREE_VALUES = 10_000, 200_000  # a leaf holds a value for each output
MAX_TEACHER_OUTPUTS = 256  # soft targets hold a value for each row, fold and output
TEACHING_EPOCHS = 4
MANY_OUTPUTS, RANK = 1000, 128  # with more, a full head would outweigh the rest many times
LARGE_ROWS, LARGE_COLUMNS = 10_000, 64  # a table past both has use for wider members
LONGER = 3  # and for so many times as much pretraining
WIDE = {"d_model": 256, "dropout": 0.1}
PRETRAIN_STEPS = (300, 2500)
STEPS = 1500
CONTRAST_STEPS = 400
WARM_UP_STEPS = 20
BATCH, LEARNING_RATE, PRETRAIN_RATE = 256, 5e-3, 6e-3
BETAS = (0.9, 0.95)


class Family(NamedTuple):
    """Members that differ only in their fold.

    Attributes:
        frequency: the spread of the cosines with which they start at random, or None to start from
            the encoder.
        is_informed: whether they read the statistics. One that does not is left out if there are none.
    """

    frequency: float | None
    is_informed: bool = True


PRETRAINED, SMOOTH, DETAILED = Family(None), Family(0.05), Family(2.0)
UNINFORMED = Family(0.05, is_informed=False)


@dataclass(frozen=True)
class DefaultPlan(Plan):
    """Each family of members has one member for each fold.

    Attributes:
        contrast, contrast_rows: follows pretraining on so many rows, if most have no label.
        families: those to fine-tune.
        row_share: of the rows that fine-tuning corrupts.
        rank: of the head, if it is not full.
        teachers, imitate: each teaches one more family, in that stage.
        prepares: whether to learn statistics and a trend, pool rare levels, and suit the
            loss to a skewed target.
    """

    contrast: Stage | None
    contrast_rows: int
    families: tuple[Family, ...]
    row_share: float
    rank: int | None
    teachers: tuple[str, ...]
    imitate: Stage
    prepares: bool

    def as_in_format_1(self, n_labelled: int = 0) -> Self:
        """With the networks that a checkpoint of format 1 holds."""
        return replace(
            self,
            sizes={"d_model": 256, "dropout": 0.1} | self.sizes,
            n_folds=max(3, self.n_folds),
            contrast=None,
            families=(PRETRAINED, SMOOTH, DETAILED),
            rank=None,
            teachers=("kernel",) if n_labelled <= 5000 else (),
            prepares=False,
        )


def default_plan(rows: Rows, layout: Layout, settings: Settings) -> DefaultPlan:
    n = max(1, rows.labelled)
    n_folds = 4 if n <= 4000 else 3 if n <= 10_000 else 2  # more rows leave less to average out
    is_large = layout.n_columns > LARGE_COLUMNS and rows.total >= LARGE_ROWS
    n_folds = max(n_folds, 3 * is_large)
    n_parts = int(_within(n_folds, rows.units / 20, _within(10, rows.units / 250, 20)))
    is_narrow = rows.n_outputs <= MAX_TEACHER_OUTPUTS
    can_teach = {
        "kernel": n <= MAX_KERNEL_ROWS,
        "trees": n <= MAX_TREE_ROWS and n * rows.n_outputs <= MAX_TREE_VALUES,
    }
    # The search for neighbours takes time as the square of its rows, times the columns.
    contrast_rows = min(rows.total, int(200_000 / max(100, layout.n_columns) ** 0.5))
    pretrain = _pretraining(rows, settings, is_large)
    contrast = None
    if rows.total >= 2 * rows.labelled and pretrain.epochs:
        pretrain = replace(pretrain, time_share=0.7)
        contrast = _contrast(pretrain, contrast_rows // rows.n_ranks, settings)
    return DefaultPlan(
        backbone="packed_mlp",
        sizes=(WIDE if is_large else {}) | taken_by(PackedMLP, given(settings, *SIZES)),
        options=given(settings, "ratio"),
        pretrain=pretrain,
        finetune=_finetuning(n, n - (0 if rows.has_validation else n // n_parts), settings),
        patience=settings.patience,
        n_folds=n_folds,
        n_parts=n_parts,
        contrast=contrast,
        contrast_rows=contrast_rows,
        families=(PRETRAINED, SMOOTH, *[DETAILED] * (n >= DETAILED_ROWS), UNINFORMED),
        row_share=corrupted_share(n),
        rank=RANK if rows.n_outputs > MANY_OUTPUTS else None,
        teachers=tuple(name for name, can in can_teach.items() if can and is_narrow),
        imitate=_imitation(settings),
        prepares=True,
    )


def _pretraining(rows: Rows, settings: Settings, is_large: bool) -> Stage:
    size = settings.batch_size or BATCH
    n_batches = math.ceil(rows.total / (size * rows.n_ranks))
    # Rows without labels teach only here, so they earn more steps than those that have one.
    passes = 10 + 20 * (1 - rows.labelled / max(1, rows.total))
    steps = _within(PRETRAIN_STEPS[0], passes * n_batches, PRETRAIN_STEPS[1])
    steps *= LONGER if is_large else 1
    return Stage(
        "pretrain",
        or_else(settings.pretrain_epochs, min(60, math.ceil(steps / n_batches))),
        size,
        or_else(settings.learning_rate, PRETRAIN_RATE),
        betas=BETAS,
        schedule=Schedule(start=0.05, warm_up=0.01, cool_down=0.5),
        whitened_width=_whitened_width(min(size, rows.total)),
        least_gain=0 if given(settings, "pretrain_epochs") else 0.003,
    )


def _contrast(pretrain: Stage, n_rows: int, settings: Settings) -> Stage:
    n_batches = math.ceil(max(1, n_rows) / pretrain.batch_size)
    epochs = min(math.ceil(CONTRAST_STEPS / n_batches), or_else(settings.pretrain_epochs, 60))
    return replace(pretrain, name="contrast", epochs=epochs, least_gain=0, time_share=1)


def _finetuning(n_rows: int, n_train: int, settings: Settings) -> Stage:
    size = settings.batch_size or int(_within(64, n_rows / 8, _within(BATCH, n_rows / 400, 1024)))
    n_batches = math.ceil(n_train / size)
    epochs = or_else(settings.finetune_epochs, int(_within(20, STEPS / n_batches, 100)))
    steps = max(1, epochs * n_batches)
    return Stage(
        "finetune",
        epochs,
        size,
        or_else(settings.learning_rate, LEARNING_RATE * min(1, size / BATCH) ** 0.5),
        weight_decay=_within(0.05, 130 / steps, 0.5),  # about the same in all, over a fit
        betas=BETAS,
        schedule=Schedule(start=1 / WARM_UP_STEPS, warm_up=WARM_UP_STEPS / steps, cool_down=0.3),
        whitened_width=_whitened_width(min(size, n_train)),
        least_gain=0 if given(settings, "finetune_epochs", "patience") else 0.005,
        time_share=0.9,
    )


def _imitation(settings: Settings) -> Stage:
    return Stage(
        "imitate",
        min(or_else(settings.finetune_epochs, TEACHING_EPOCHS), TEACHING_EPOCHS),
        BATCH,
        or_else(settings.learning_rate, PRETRAIN_RATE),
        weight_decay=0.2,
        betas=BETAS,
        schedule=Schedule(start=0.05, warm_up=1 / 30, cool_down=0.5),
        whitened_width=_whitened_width(BATCH),
        time_share=0.9,
    )


def _whitened_width(batch_size: int) -> int:
    """Whitening a layer's gradient costs as much as a third of its inputs in rows."""
    return min(2 * batch_size, 512) if batch_size >= 128 else 0


def _within(low: float, value: float, high: float) -> float:
    return max(low, min(value, high))
