"""What every recipe does: plan, pretrain a backbone, and fine-tune it."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import nn

from tabaug.layout import Layout
from tabaug.nn import BACKBONES, Backbone
from tabaug.recipes.problem import Fitted, Problem
from tabaug.settings import METHOD_KEYWORDS, Settings
from tabaug.training.batches import Batches, TensorBatches
from tabaug.training.relations import Relations
from tabaug.training.run import Run
from tabaug.training.stage import Stage
from tabaug.training.streaming import streamed_batches

SIZES = ("d_model", "n_layers", "n_heads", "dropout", "numeric_embedding")


class Rows(NamedTuple):
    """All that a plan may know about the data, beside the layout.

    Attributes:
        total: the rows to pretrain on, labelled or not.
        units: the groups, or else the different rows, among the `labelled` ones.
        n_outputs: the classes of all targets, or the number of quantities.
        has_validation: whether other rows judge, so that none of these is held out.
        n_ranks: the processes that share each step.
    """

    total: int
    labelled: int = 0
    units: int = 0
    n_outputs: int = 0
    has_validation: bool = False
    n_ranks: int = 1


@dataclass(frozen=True)
class Plan:
    """Every choice that a recipe makes before it trains. A model keeps it as `plan_`.

    Attributes:
        backbone, sizes: a name in `nn.BACKBONES`, and the keywords for it.
        options: the keywords for the pretraining method.
        n_folds, n_parts: the labelled rows are cut into `n_parts`, and `n_folds` of them judge.
    """

    backbone: str
    sizes: dict[str, Any]
    options: dict[str, Any]
    pretrain: Stage
    finetune: Stage
    patience: int
    n_folds: int
    n_parts: int

    def for_backtest(self) -> Self:
        """The same, with other names for its stages."""
        stages: dict[str, Any] = {
            name: replace(stage, name=f"backtest-{stage.name}")
            for name, stage in vars(self).items()
            if isinstance(stage, Stage)
        }
        return replace(self, **stages)


class Recipe:
    """To try a variant, override `plan` in a subclass, and pass an instance as `method`.

    Attributes:
        name: under which a model's file records the recipe that can fine-tune its network.
        method: makes the pretraining objective from a backbone. None is no pretraining.
        finetuning_keywords: those of a method's keywords that fine-tuning reads too.
        z_share: of the z-score in a scaled number. The rest is the normal score of its rank.
    """

    name: ClassVar[str]
    finetuning_keywords: ClassVar[tuple[str, ...]] = ()
    z_share: ClassVar[float] = 0.0

    def __init__(self, method: Callable[..., nn.Module] | None = None) -> None:
        self.method = method

    def plan(self, rows: Rows, layout: Layout, settings: Settings) -> Plan:
        """A pure function: it draws nothing, and sees no cell."""
        raise NotImplementedError

    def finetune(self, run: Run, plan: Any, problem: Problem, backbone: Any) -> Fitted:
        """Trains a network on the labels, starting from `backbone`, which it may change."""
        raise NotImplementedError

    def pretrain(
        self, run: Run, plan: Plan, layout: Layout, batches_of: Callable[[int], Batches]
    ) -> Backbone:
        """A new backbone, pretrained on the batches of the size that it asks for."""
        backends = {"backend": run.kernels, "kmeans_backend": run.backend}
        network = BACKBONES[plan.backbone]
        with run.seeded("backbone"):
            backbone = network(layout, **plan.sizes, **taken_by(network, backends)).to(run.device)
        if self.method is not None:
            with run.seeded("method"):
                objective = self.method(backbone, **plan.options, **taken_by(self.method, backends))
            _check_objective(objective, backbone)
            run.train(plan.pretrain, objective.to(run.device), batches_of(plan.pretrain.batch_size))
            run.corruption_rates = getattr(objective, "corruption_rates", lambda: None)()
        return backbone.eval()

    def fit(self, run: Run, plan: Plan, problem: Problem) -> Fitted:
        """Pretrains on all rows, unless there is an encoder, and fine-tunes."""
        backbone = problem.encoder
        if backbone is None:
            with run.within(0.5), _batches_for(run, problem) as batches_of:
                backbone = self.pretrain(run, plan, problem.layout, batches_of)
        relations = problem.relations
        is_lookup_table = run.first_format > 1 and problem.is_lookup_table()  # 1 has no backtest
        if relations.times is None and not is_lookup_table:
            return self.finetune(run, plan, problem, backbone)
        if is_lookup_table:
            final_relations = Relations.build_independent(len(relations.units))
        else:
            final_relations = relations.by_period(plan.n_parts)
        whole = replace(problem, relations=final_relations)
        if problem.validation is not None:
            return self.finetune(run, plan, whole, backbone)
        # Only a model that has not seen the latest rows, or a lookup table's held-out categories,
        # can be scored on them. The one to keep has.
        with run.within(0.5):
            backtest = self.finetune(run, plan.for_backtest(), problem, copy.deepcopy(backbone))
        kept = self.finetune(
            run, plan if is_lookup_table else _limit_epochs(plan, run), whole, backbone
        )
        return backtest._replace(
            network=kept.network, targets=kept.targets, statistics=kept.statistics
        )

    def unused(self, plan: Plan, settings: Settings, has_encoder: bool) -> list[str]:
        """The keywords that were set, and that nothing reads."""
        used = set(self.finetuning_keywords)
        if not has_encoder:
            used |= {"method", "backbone", *plan.sizes, *plan.options}
        optional = {"method", "backbone", "corrupt_finetuning", *SIZES, *METHOD_KEYWORDS}
        return [
            field.name
            for field in fields(Settings)
            if field.name in optional - used and getattr(settings, field.name) != field.default
        ]


def _limit_epochs(plan: Plan, run: Run) -> Plan:
    """`plan`, with fine-tuning limited to the epochs that did best in the backtest."""
    # Later rows say when to stop. Where they are unlike all earlier ones that is too soon to
    # learn them, so there is a floor.
    judged = [row for row in run.history if "validation_loss" in row]
    best = min(judged, key=lambda row: row["validation_loss"], default={"epoch": 0})["epoch"]
    stage = replace(plan.finetune, last_epoch=max(best, plan.patience), least_gain=0)
    return replace(plan, finetune=stage)


@contextmanager
def _batches_for(run: Run, problem: Problem) -> Iterator[Callable[[int], Batches]]:
    if problem.streamed:
        with streamed_batches(*problem.streamed) as batches_of:
            yield lambda size: batches_of(size, run.device)
    else:
        x, others = problem.labelled.x, problem.unlabelled
        rows = torch.cat([x, others]) if len(others) else x
        yield lambda size: TensorBatches(rows, batch_size=size)


def given(settings: Settings, *names: str) -> dict[str, Any]:
    """Those of the keywords `names` that differ from their defaults."""
    values = {name: getattr(settings, name) for name in names}
    return {name: value for name, value in values.items() if value != getattr(Settings, name)}


def corrupted_share(n_labelled: int) -> float:
    """Of the rows in fine-tuning. Fewer labels overfit sooner, and so need more."""
    return max(0.12, min((600 / max(1, n_labelled)) ** 0.5, 0.7))


def or_else[T](setting: T | None, usual: T) -> T:
    """For a keyword that may be 0."""
    return usual if setting is None else setting


def taken_by(function: Callable[..., Any] | None, keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of `keywords` that the function's signature names."""
    names = () if function is None else inspect.signature(function).parameters
    return {name: value for name, value in keywords.items() if name in names}


def _check_objective(objective: object, backbone: Backbone) -> None:
    if not isinstance(objective, nn.Module):
        raise TypeError(f"method must make a torch.nn.Module, not {type(objective).__name__}")
    for name, weight in objective.named_parameters():
        # The optimiser's kernels take each weight as a run of fp32 values.
        if (
            nn.parameter.is_lazy(weight)
            or weight.dtype != torch.float32
            or not weight.is_contiguous()
        ):
            raise ValueError(
                f"{type(objective).__name__}.{name} must be a contiguous fp32 parameter, not a lazy "
                "one: `backbone.width` and `backbone.layout` give the sizes"
            )
    if not set(objective.parameters()) & set(backbone.parameters()):
        raise ValueError(
            f"{type(objective).__name__} must keep the backbone that it is given as an attribute, "
            "or training would not reach the backbone's weights"
        )
