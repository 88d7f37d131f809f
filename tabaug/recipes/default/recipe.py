"""The default recipe's steps, in their order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from tabaug import distributed, methods
from tabaug.layout import Layout
from tabaug.messages import warn
from tabaug.methods.corruption import Corruption
from tabaug.nn import Backbone
from tabaug.nn.ensemble import Ensemble, PackedMLP, joined
from tabaug.nn.packed_cells import find_ties
from tabaug.recipes.default import levels
from tabaug.recipes.default.kernel import kernel_teacher
from tabaug.recipes.default.likeness import Likeness, first_rows
from tabaug.recipes.default.members import (
    BestAverages,
    MemberBatches,
    by_fold,
    for_members,
    over_folds,
)
from tabaug.recipes.default.plan import DETAILED, PRETRAINED, DefaultPlan, Family, default_plan
from tabaug.recipes.default.pool import Pool, fit_pool
from tabaug.recipes.default.prepare import prepared
from tabaug.recipes.default.teaching import (
    MAX_TARGET_SUBSETS,
    Imitation,
    Lesson,
    Teacher,
    fit_teacher,
    split_targets,
    transfer_set,
)
from tabaug.recipes.default.trees import tree_teacher
from tabaug.recipes.importances import Updates
from tabaug.recipes.problem import Fitted, Problem, remembered
from tabaug.recipes.recipe import Recipe, Rows
from tabaug.settings import Settings
from tabaug.tables.infrequent import MIN_CATEGORY_ROWS
from tabaug.training.batches import Batches, TensorBatches
from tabaug.training.budget import affordable, rows_within
from tabaug.training.examples import Examples
from tabaug.training.run import Run
from tabaug.training.split import Split

TEACHERS: dict[str, Teacher] = {"kernel": kernel_teacher, "trees": tree_teacher}


class Default(Recipe):
    """Pretrains one encoder by `methods.Bins`, and fine-tunes an ensemble of MLPs."""

    name = "default"
    finetuning_keywords = ("ratio",)
    z_share = 0.6

    def __init__(self) -> None:
        super().__init__(methods.Bins)

    def plan(self, rows: Rows, layout: Layout, settings: Settings) -> DefaultPlan:
        return default_plan(rows, layout, settings)

    def pretrain(
        self, run: Run, plan: Any, layout: Layout, batches_of: Callable[[int], Batches]
    ) -> Backbone:
        plan = plan.as_in_format_1() if run.first_format == 1 else plan
        backbone = super().pretrain(run, plan, layout, batches_of)
        if plan.contrast and distributed.on_first(lambda: monotonic() < run.deadline):
            size = plan.contrast.batch_size
            x = first_rows(batches_of(size), plan.contrast_rows, run.seed_for("sample"))
            rows = TensorBatches(torch.arange(len(x), device=x.device), batch_size=size)
            run.train(plan.contrast, Likeness(backbone, x, run.backend), rows)
        return backbone

    def finetune(
        self, run: Run, plan: DefaultPlan, problem: Problem, backbone: PackedMLP
    ) -> Fitted:
        plan = plan.as_in_format_1(len(problem.labelled.x)) if run.first_format == 1 else plan
        return _Finetuning(run, plan, problem, backbone).fitted()


class _Finetuning:
    """One fit's way from the pretrained `encoder` to an ensemble.

    Attributes:
        versions: one problem for all folds, or one for each. They differ only in their statistics.
    """

    def __init__(self, run: Run, plan: DefaultPlan, problem: Problem, encoder: PackedMLP) -> None:
        self.run, self.plan = run, plan
        self.versions = [problem]
        if plan.prepares:
            # The weights of an older run have inputs for every statistic, however rare its keys.
            min_key_rows = MIN_CATEGORY_ROWS if run.first_format > 2 else 0
            seed = run.seed_for("statistics")
            self.versions = prepared(
                problem, lambda own: self._split(own).train, seed, min_key_rows
            )
        self.problem = problem = self.versions[0]
        if run.first_format == 2 and len(self.versions) > 1:
            warn(
                "checkpoint_dir is from an older tabaug, whose target encoding used held-out labels on "
                "this table. If it had begun fine-tuning, the validation score is too good."
            )
        with run.seeded("encoder"):
            self.encoder = encoder.first_member(problem.layout)
        families = plan.families[: 1 if problem.freeze_encoder else None]
        self.families = [own for own in families if own.is_informed or problem.layout.statistics]
        if not encoder.cells.n_periodic:  # A detailed family would then be a smooth one.
            self.families = [PRETRAINED if own == DETAILED else own for own in self.families]
        self.ties = encoder.config["ties"]
        if not any(self.ties):
            self.ties = find_ties(problem.labelled.x[:, : encoder.cells.n_periodic])

    def _split(self, problem: Problem) -> Split:
        return problem.split(self.run, self.plan.n_folds, self.plan.n_parts)

    def _split_versions(self) -> Split:
        """A split in which each fold holds out the rows of its own version."""
        splits = [self._split(version) for version in self.versions]
        if len(splits) == 1:
            return splits[0]
        x = torch.stack([split.held.x[:, k] for k, split in enumerate(splits)], dim=1)
        return replace(splits[0], held=splits[0].held._replace(x=x))

    def _pool_rare_levels(self, split: Split) -> tuple[list[Problem], Split, list[Tensor]]:
        """The versions and the `split` with rare levels pooled, and the `common_levels` if any."""
        problem, layout = self.problem, self.problem.layout
        common = levels.common_levels(problem.labelled.x, layout)
        # The schema has usually dropped them, unless it is an encoder's or an older run's.
        has_rare_levels = not all(is_common[1:].all() for is_common in common)
        if not self.plan.prepares or problem.freeze_encoder or not has_rare_levels:
            return self.versions, split, []

        def pool_held_rows(x: Tensor, train: Tensor) -> Tensor:
            # Like a new row, a held-out row does not count toward its own level.
            return levels.pooled(x, layout, levels.common_levels(problem.labelled.x[train], layout))

        pool_rows = partial(levels.pooled, layout=layout, common=common)
        versions = [version.with_rows(pool_rows) for version in self.versions]
        return versions, split.map_held_rows(pool_held_rows), common

    def fitted(self) -> Fitted:
        run, plan, started = self.run, self.plan, monotonic()
        unpooled = self._split_versions()
        versions, split, common = self._pool_rare_levels(unpooled)
        problem = versions[0]
        labelled, train = _stack_versions(versions, split.train)
        network = self._ensemble(self.families)
        held = affordable(run, split.held, lambda rows: _pool(network.eval(), rows).shares)
        objective = methods.Guided(
            network, plan.row_share, backend=self.run.kernels, **plan.options
        )
        run.train(
            plan.finetune,
            objective.to(run.device),
            MemberBatches(labelled, train * len(self.families), plan.finetune.batch_size),
            BestAverages(objective, held, problem.labelled.x, plan.finetune.epochs, plan.patience),
        )
        has_time = run.deadline - monotonic() > monotonic() - started  # teaching takes as long
        can_teach = plan.teachers and len(split_targets(labelled.y)) <= MAX_TARGET_SUBSETS
        if can_teach and has_time and not problem.freeze_encoder:
            networks = network, *self._taught(objective.augment, versions, split.train)
            network = joined(*((own, range(len(own.shares))) for own in networks))
        if common:
            network.backbone.cells.pool_levels(torch.cat(common))
        fitted = self._judged(network, replace(split, held=held))
        unpooled_x = unpooled.held.x[: len(fitted.held.x), : fitted.held.x.shape[1]]
        return fitted._replace(held=fitted.held._replace(x=unpooled_x))

    def _ensemble(self, families: list[Family]) -> Ensemble:
        run, plan, problem, encoder = self.run, self.plan, self.problem, self.encoder
        members = [family for family in families for _ in range(plan.n_folds)]
        config: dict[str, Any] = encoder.config | {
            "frequencies": [own.frequency or encoder.config["frequencies"][0] for own in members],
            "informed": [own.is_informed for own in members],
            "ties": self.ties,
        }
        with run.seeded("ensemble", len(members)):
            backbone = PackedMLP(problem.layout, **config, backend=self.run.kernels)
            rank = plan.rank and min(plan.rank, sum(backbone.sizes))
            network = Ensemble(backbone, problem.targets, rank).to(run.device)
        if problem.encoder is not None or plan.pretrain.epochs:
            pretrained = [m for m, own in enumerate(members) if own.frequency is None]
            for name, weight in encoder.named_parameters():
                backbone.get_parameter(name).detach()[pretrained] = weight.detach()[0]
        backbone.requires_grad_(not problem.freeze_encoder)
        return network

    def _taught(
        self, augment: Corruption, versions: list[Problem], train: list[Tensor]
    ) -> list[Ensemble]:
        """A family for each teacher, whose member for a fold imitates a fit to that fold's rows."""
        run, plan, problem = self.run, self.plan, self.problem
        n_rows = len(problem.labelled.x)

        def build_lesson(version: Problem, folds: list[Tensor]) -> Lesson:
            labelled, units = version.labelled, version.relations.units
            x, n_real = transfer_set(labelled.x, version.unlabelled, augment, run.kernels)
            given = self.encoder, version.targets, labelled, units, folds, x, n_real
            return Lesson(*given, run.seed_for("teachers"), run.backend).where_solvable()

        def answers(lessons: list[Lesson]) -> Tensor:
            means = [fit_teacher(TEACHERS[name], own) for name in plan.teachers for own in lessons]
            return torch.cat(means, dim=1).to(run.device)

        def rehearsal(n: int) -> Tensor:
            return answers([lesson.truncate(n) for lesson in lessons])

        with run.seeded("transfer set"), torch.autocast(run.device.type, enabled=False):
            is_shared = len(versions) == 1
            fold_lists = [train] if is_shared else [[rows] for rows in train]
            lessons = list(map(build_lesson, versions, fold_lists))
            # Nothing can stop a teacher, and the imitation needs the other half of the time.
            if rows_within((run.deadline - monotonic()) / 2, rehearsal, n_rows, power=2) < n_rows:
                return []
            x = lessons[0].x if is_shared else torch.stack([lesson.x for lesson in lessons], dim=1)
            batch_size = plan.imitate.batch_size
            batches = TensorBatches(x.to(run.device), answers(lessons), batch_size=batch_size)
        network = self._ensemble([PRETRAINED] * len(plan.teachers))
        run.train(plan.imitate, Imitation(network), batches)
        return [network]

    def _judged(self, network: Ensemble, split: Split) -> Fitted:
        """Sets the shares and the calibration, and predicts each held-out row without its help."""
        held, backbone, n_folds = split.held, network.backbone, self.plan.n_folds
        pool = Pool.even(network, n_folds)
        if split.is_held_out:  # never calibrate on training rows
            over_rows = partial(over_folds, network, held)
            pool = fit_pool(over_rows, network.targets, held, split.is_shared, split.units)
            network.shares.copy_(pool.shares[-1].repeat_interleave(n_folds) / n_folds)
            network.calibration.copy_(pool.calibration[-1])
        shares, calibration = pool.shares[:-1], pool.calibration[:-1]
        if split.is_shared:  # No member trained on these rows, so the whole ensemble predicts them.
            held, n_folds = Examples(*(tensor[:, :1] for tensor in held)), 1
            shares, calibration = network.shares, network.calibration
        pooled = partial(network.pool, shares=shares, calibration=calibration)
        targets, few = network.targets, remembered(held, network.targets)
        guesses = over_folds(network, held, lambda outputs, _: targets.guesses(pooled(outputs)))
        means = over_folds(network, few, lambda outputs, _: targets.means(pooled(outputs)))
        member_size = sum(backbone.sizes[1:]) + targets.width
        updates = Updates(
            features=lambda x: backbone.cells(for_members(x.unflatten(0, (-1, n_folds)), network)),
            owners=backbone.cells.owners,
            weights=network.input_weights().detach(),
            finish=lambda own: pooled(by_fold(network.from_products(own), n_folds)).flatten(0, 1),
            row_size=backbone.n_members // n_folds * member_size,
        )
        importances = self.problem.importances(self.run, updates, held)
        if backbone.layout.trends:
            trends = network.trends(held.x)
            held, guesses = held._replace(y=held.y + trends), guesses + trends
            means = means + trends[: len(means)]
            # Shuffling the dates adds this much to the squared error, by the trend alone.
            source = self.problem.sources[backbone.layout.trends[0]]
            importances[source] += 2 * trends.flatten(0, 1).var(0, correction=0).mean().item()
        lean, judged = _without_idle_members(network), (held, split.units, guesses, means)
        return Fitted(
            lean, *judged, importances, split.is_held_out, targets, self.problem.statistics
        )


def _stack_versions(versions: list[Problem], train: list[Tensor]) -> tuple[Examples, list[Tensor]]:
    """The labeled rows of all `versions`, and among them each fold's `train` rows in its own."""
    labelled = versions[0].labelled
    if len(versions) == 1:
        return labelled, train
    columns = zip(*(version.labelled for version in versions), strict=True)
    indices = [rows + k * len(labelled.x) for k, rows in enumerate(train)]
    return Examples(*map(torch.cat, columns)), indices


def _without_idle_members(network: Ensemble) -> Ensemble:
    """A member with no share would only slow predictions. The first stays, for the embeddings."""
    members = [m for m, share in enumerate(network.shares.tolist()) if share or not m]
    lean = joined((network, members))
    lean.shares.copy_(network.shares[members])
    lean.calibration.copy_(network.calibration)
    return lean


def _pool(network: Ensemble, held: Examples) -> Pool:
    return fit_pool(partial(over_folds, network, held), network.targets, held)
