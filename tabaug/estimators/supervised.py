"""Pretraining, then fine-tuning on labels: what the classifier and the regressor share."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_regressor
from sklearn.utils import Tags
from torch import Tensor

from tabaug import guest, recipes
from tabaug.estimators import labels, legacy, pretrained, sources
from tabaug.estimators.base import TabAugModel, encode_later
from tabaug.estimators.heldout import HeldOut
from tabaug.estimators.limits import check_memory
from tabaug.estimators.predicting import PredictingModel
from tabaug.files import PathLike
from tabaug.messages import warn
from tabaug.recipes.holdout import build_category_filters
from tabaug.recipes.problem import Fitted, Problem, Streamed
from tabaug.settings import check
from tabaug.tables import Schema, Table
from tabaug.tables.targets import Target, Targets
from tabaug.tables.unlabelled import as_list
from tabaug.training.examples import Examples
from tabaug.training.relations import Relations


@dataclass(kw_only=True, repr=False, eq=False)
class SupervisedModel(PredictingModel):
    """Adds to `PredictingModel`:

    Args:
        encoder: a fitted model or its file, to fine-tune in place of pretraining. It is never
            changed. It settles the network and how the columns are read.
        freeze_encoder: train the head alone.
        missing_labels: the values of `y` that mean "no label". By default there are none, and a
            label that looks like one, such as "NA", is refused.
    """

    encoder: TabAugModel | PathLike | None = None
    freeze_encoder: bool = False
    missing_labels: Sequence[Any] | None = None

    _target_kind: ClassVar[type[Target]]

    @guest.visit()
    def fit(
        self,
        X: Any,
        y: Any,
        X_unlabeled: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Pretrains on `X` and `X_unlabeled`, then fine-tunes on `X` and `y`.

        Args:
            y: a value for each row, or a column for each of several targets. Each target learns
                from the rows that have it.
            X_unlabeled: a table, or the path of a Parquet file or folder, which is streamed.
            sample_weight: a row of weight 0 counts as unlabeled, whatever its `y`.
            X_val, y_val: rows that judge the fit, and reach neither the schema nor pretraining.
                Without them, rows of `X` are held out.
            groups: a value for each row, such as its patient. Whole groups are held out.
            times: a date or a number for each row. The latest rows judge, and the model is then
                trained again on all.
        """
        started = monotonic()
        check(self)
        self._check_arguments(y, X_unlabeled, X_val, y_val, groups=groups, times=times)
        table, later = Table.of(X), None if X_val is None else Table.of(X_val)
        labels.check_rows(table, "X", y=y, sample_weight=sample_weight, groups=groups, times=times)
        weights = labels.sample_weights(sample_weight, len(table))
        is_legacy_run = legacy.is_legacy_run(self.checkpoint_dir)
        if is_legacy_run:
            y_train = legacy.read_labels(y, self.missing_labels)
        else:
            y_train = labels.target_columns(y, self.missing_labels, weights)
        targets, has_label = Targets.fit(self._target_kind, y_train.columns), y_train.has_label
        encoder = pretrained.open_encoder(self, table) if self.encoder is not None else None
        more, stream = None, None
        if X_unlabeled is not None and encoder is None:
            more, stream = sources.sampled(X_unlabeled, table)
        if encoder is None:
            schema = self._fit_schema(table, more, labeled_rows=has_label, times=times)
            x = torch.from_numpy(schema.transform(table))
        else:
            schema = encoder.schema_.with_statistics(())
            x = encode_later(schema, table)

        encoded, rows = y_train.encode(targets), np.flatnonzero(has_label)
        factors = self._factors(targets, encoded)
        labelled, kept = labels.weighed(
            x if has_label.all() else x[torch.from_numpy(rows)],
            encoded,
            weights[rows] * _looked_up(factors, encoded),
        )
        rows = rows[kept]
        rest = np.delete(np.arange(len(x)), rows)
        unlabelled, parts = x[torch.from_numpy(rest)], [(table, rows), (table, rest)]
        if more is not None and len(others := sources.like_rows(schema, x, more)):
            unlabelled = torch.cat([unlabelled, others])
            parts.append((more, np.arange(len(more))))
        else:
            stream = None
        validation = None
        if later is not None:
            validation, judging = self._validation(schema, targets, factors, later, y_val)
            parts.append((later, judging))
        group_ids = labels.group_numbers(groups, rows)
        relations = Relations.of(labelled, group_ids, labels.time_values(times, rows))
        if is_legacy_run:
            legacy.restore_bounds(targets, y_train)
            if validation is None:
                legacy.warn_if_split_differs(labelled, relations, self.checkpoint_dir)
            group_ids = legacy.merge_groups(labelled, group_ids)
        clocks = sources.clocks(schema, labelled.x, relations.times) if is_regressor(self) else []
        problem = Problem(
            layout=schema.layout,
            sources=schema.sources,
            n_columns=len(schema.columns),
            targets=targets,
            labelled=labelled,
            relations=relations,
            unlabelled=unlabelled,
            validation=validation,
            raw={j: sources.raw(schema, j, parts) for j in (*schema.layout.text_starts, *clocks)},
            encoder=None if encoder is None else pretrained.copy_backbone(encoder, self.backend),
            freeze_encoder=self.freeze_encoder,
            streamed=Streamed(stream, schema) if stream else None,
            category_filters=() if encoder or is_legacy_run else build_category_filters(schema),
        )
        label_table = pd.DataFrame({name: pd.Series(own) for name, own in y_train.columns.items()})
        given = [table, more, later, Table(label_table), has_label, weights]
        given += [np.argwhere(~y_train.is_present)]  # Empty without gaps, as in format 2.
        given += [np.array(stream.sizes)] if stream else []
        given += [group_ids, relations.times]
        return self._fit(schema, problem, factors, encoder, started, given)

    def _fit(
        self,
        schema: Schema,
        problem: Problem,
        factors: list[np.ndarray],
        encoder: TabAugModel | None,
        started: float,
        given: list[Any],
    ) -> Self:
        recipe = recipes.choose(self)
        if encoder is not None and encoder.plan_["recipe"] != recipe.name:
            recipe = recipes.RECIPES[encoder.plan_["recipe"]]()
        relations, n_labelled = problem.relations, len(problem.labelled.x)
        rows = recipes.Rows(
            total=n_labelled
            + len(problem.streamed.table if problem.streamed else problem.unlabelled),
            labelled=n_labelled,
            units=relations.n_units,
            n_outputs=problem.targets.width,
            has_validation=problem.validation is not None,
        )
        plan = self._plan(recipe, rows, schema, has_encoder=encoder is not None)
        # A single fold needs a group for each part, or its holdout would be too large.
        relations.check(plan.n_folds if plan.n_folds > 1 else plan.n_parts)
        given += [] if problem.validation is None else [problem.validation.y]
        given += [] if problem.encoder is None else problem.encoder.state_dict().values()
        run = self._start(started, plan, *given)
        if encoder is None:
            check_memory(plan, schema.layout, rows.total, run.device)
        fitted = recipe.fit(run, plan, problem.to(run.device))

        schema = schema.with_statistics(fitted.statistics)
        self._keep(run, recipe, plan, schema, fitted.network, fitted.targets)
        if encoder is not None:
            self.corruption_rates_ = encoder.corruption_rates_
        self.feature_importances_ = fitted.importances.numpy()
        if relations.is_dominant is not None and fitted.is_held_out:
            fitted = _exclude_dominant_group(fitted, relations)
        self._keep_scores(fitted, problem.labelled, factors)
        if not fitted.is_held_out and (relations.is_grouped or relations.times is not None):
            warn(
                "The groups or times leave too few rows to hold out, so training rows judged the fit."
            )
        return self

    def _check_arguments(
        self, y: Any, X_unlabeled: Any, X_val: Any, y_val: Any, **judges: Any
    ) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                "Without labels, use TabAugEncoder."
            )
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together: pass both or neither")
        named = [name for name, value in (judges | {"X_val": X_val}).items() if value is not None]
        if len(named) > 1:
            raise ValueError(f"{' and '.join(named)} each say which rows judge the fit: pass one")
        if self.encoder is not None and X_unlabeled is not None:
            warn("The encoder takes the place of pretraining, so the unlabelled rows go unused.")
        if self.freeze_encoder and self.encoder is None and self.method is None:
            raise ValueError("freeze_encoder needs something to freeze: an encoder or a method")

    def _keywords(self) -> dict[str, Any]:
        markers = self.missing_labels
        stored = markers if markers is None else [*map(labels.for_json, as_list(markers))]
        return super()._keywords() | {"missing_labels": stored}

    def _factors(self, targets: Targets, y: Tensor) -> list[np.ndarray]:
        """For each target, a factor on the weights for each of its classes; or none at all."""
        return []

    def _validation(
        self, schema: Schema, targets: Targets, factors: list[np.ndarray], table: Table, y: Any
    ) -> tuple[Examples, np.ndarray]:
        """The examples that judge, and their rows in `table`."""
        labels.check_rows(table, "X_val", y_val=y)
        y_val = labels.later_columns(y, "y_val", targets, self.missing_labels)
        if legacy.is_legacy_run(self.checkpoint_dir):
            y_val = legacy.drop_incomplete_rows(y_val)
        encoded, has_label = y_val.encode(targets), y_val.has_label
        x = encode_later(schema, table)[has_label]
        examples, kept = labels.weighed(x, encoded, _looked_up(factors, encoded))
        return examples, np.flatnonzero(has_label)[kept]

    def _keep_scores(self, fitted: Fitted, labelled: Examples, factors: list[np.ndarray]) -> None:
        held, is_real = fitted.held, fitted.held.weight > 0
        guesses, y, weights = (t[is_real].cpu().numpy() for t in (fitted.guesses, *held[1:]))
        scores = np.full((2, len(self.targets_)), np.nan)
        for t, target in enumerate(self.targets_ if fitted.is_held_out else ()):
            if not (rows := ~np.isnan(y[:, t])).any():
                continue
            train = labelled.take(~labelled.y[:, t].isnan())
            usual = target.best_constant(train.y[:, t].numpy(), train.weight.numpy())
            constant = target.guesses(torch.from_numpy(usual)).numpy()
            scores[:, t] = [
                target.score(g, y[rows, t], weights[rows]) for g in (guesses[rows, t], constant)
            ]
        self.target_scores_, self.target_baselines_ = scores
        means = fitted.means[is_real[: len(fitted.means)]].cpu().numpy()
        n = len(means) * fitted.is_held_out
        # Without the classes' weights, precision and calibration are those that new rows will show.
        own = weights[:n] / _looked_up(factors, torch.from_numpy(y[:n])).astype(np.float32)
        self._held_out = HeldOut(y[:n], means[:n], own)
        is_weighted = bool((weights != weights[:1]).any())
        self.validation_metric_ = "weighted " * is_weighted + self._target_kind.metric

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _exclude_dominant_group(fitted: Fitted, relations: Relations) -> Fitted:
    """Gives weight 0 to its held-out rows, which say nothing about new groups, and warns of it."""
    assert relations.is_dominant is not None
    held, units = fitted.held, fitted.units[: len(fitted.held.x)]
    weight = held.weight * held.weight.new_tensor(np.isin(units, relations.get_scored_units()))
    scored_units = units[(weight > 0).cpu().numpy()]
    warn(
        f"One group has {relations.is_dominant.sum():,} of the {len(relations.units):,} labeled "
        "rows, so it cannot be held out. The validation score and any intervals rest on "
        f"{len(scored_units):,} rows from {len(np.unique(scored_units)):,} of the other groups."
    )
    return fitted._replace(held=held._replace(weight=weight))


def _looked_up(factors: list[np.ndarray], y: Tensor) -> np.ndarray:
    """[N]: the product of the factors for a row's classes. A missing label has the factor 1."""
    indices = y.nan_to_num(-1).long().numpy().T
    own = (np.append(factor, 1)[column] for factor, column in zip(factors, indices, strict=False))
    return np.prod([np.ones(len(y)), *own], axis=0)
