"""Learning the statistics of categories and texts, without letting a label leak.

A row's statistics come from other units' labels, so in training they are as good as for a new row,
and no better. No member reads a statistic that has seen a label of its holdout fold: all folds share
those of the rows that none holds out, or if these are under half of the rows, each fold has its own.
That makes V versions of the rows, one or one for each fold. The model keeps the statistics of all rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from scipy import sparse

from tabaug.recipes.default.levels import has_many
from tabaug.recipes.default.plan import MAX_TEACHER_OUTPUTS
from tabaug.recipes.problem import Problem
from tabaug.tables.statistics import Lookup, Regression, Statistic, keys_of

N_PARTS = 10
MOST_SIGNALS = 6  # directions among the classes or targets
MOST_COLUMNS, MOST_PAIRED, MOST_KEYS = 16, 4, 100_000
RARE_ROWS, RARE_SHARE = 100, 0.05  # with fewer rows in rare levels, embeddings do as well
PRIOR_ROWS = 5.0
MIN_SHARED_FRACTION = 0.5
TEXT_RIDGE, TEXT_STEPS, TEXT_PARTS = 1.0, 15, 5

type Learned = tuple[Statistic, np.ndarray]
"""What the model keeps, and the values [V, N, width] of the problem's rows."""


class Labels:
    """What statistics learn from.

    Attributes:
        signals: [n, W], the labelled rows' targets, centred and scaled.
        parts: [V, n]. A row learns from the other parts. One of -1 teaches only the model that is kept.
    """

    def __init__(self, problem: Problem, teaching_masks: np.ndarray, seed: int) -> None:
        labelled, units = problem.labelled, problem.relations.units
        self.weight, is_teaching = labelled.weight.cpu().double().numpy(), teaching_masks.any(0)
        values = problem.targets.for_least_squares(labelled.y).cpu().numpy()
        # A missing label counts as the mean.
        values = np.ma.masked_invalid(values)
        values = (values - np.ma.average(values[is_teaching], 0, self.weight[is_teaching])).filled(
            0
        )
        spreads, axes = np.linalg.eigh(
            values[is_teaching].T @ values[is_teaching] / is_teaching.sum()
        )
        spreads = spreads.clip(min=1e-12)
        kept = np.flatnonzero(spreads > 1e-4 * spreads[-1])[-MOST_SIGNALS:]
        self.signals = values @ axes[:, kept] / spreads[-1] ** 0.5
        turns = np.random.default_rng(seed).permutation(units.max() + 1)
        self.parts = np.where(teaching_masks, turns[units] % N_PARTS, -1)


def described_columns(problem: Problem) -> list[int]:
    """The categorical columns with many levels, many of them rare, from the most levels down."""
    x, layout, levels = problem.labelled.x, problem.layout, {}
    for column, size in enumerate(layout.cardinalities, layout.n_numeric):
        if has_many(size):
            counts = x[:, column].long().bincount()
            if counts[counts < RARE_ROWS].sum() >= RARE_SHARE * len(x):
                levels[column] = size
    return sorted(levels, key=lambda column: -levels[column])[:MOST_COLUMNS]


def with_statistics(
    problem: Problem, folds: Callable[[], list[torch.Tensor]], seed: int, min_key_rows: int
) -> list[Problem]:
    """The V versions of the problem with the statistics of its texts and its many-levelled columns.

    `folds` gives the rows on which each fold trains. A category or a pair is stored only if it has
    `min_key_rows` labeled rows.
    """
    columns, n_labelled = described_columns(problem), len(problem.labelled.x)
    texts = [column for column, raw in problem.raw.items() if sparse.issparse(raw)]
    if not (columns or texts) or problem.targets.width > MAX_TEACHER_OUTPUTS:
        return [problem]
    masks = np.stack([rows.bincount(minlength=n_labelled).cpu().numpy() > 0 for rows in folds()])
    if (is_shared := masks.all(0, keepdims=True)).mean() >= MIN_SHARED_FRACTION:
        masks = is_shared
    labels, x = Labels(problem, masks, seed), problem.all_rows().cpu().numpy()
    n_known = n_labelled + len(problem.unlabelled)

    def learned() -> Iterator[Learned]:
        for column in texts:
            yield _regression(column, problem.raw[column], labels)
        for own in (*combinations(columns, 1), *combinations(columns[:MOST_PAIRED], 2)):
            keys = keys_of(x, own)
            stored_keys, counts = _select_keys(keys[:n_known], n_labelled, min_key_rows)
            if len(stored_keys):
                yield _lookup(own, keys, stored_keys, counts, n_known, labels)

    if not (results := list(learned())):
        return [problem]
    statistics, values = zip(*results, strict=True)
    return [problem.extended(statistics, version) for version in np.concatenate(values, axis=2)]


def _select_keys(
    keys: np.ndarray, labeled_count: int, min_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys to store, and their counts. Each has `min_rows` labeled rows."""
    unique_keys, counts = np.unique(keys, return_counts=True)
    labeled_indices = unique_keys.searchsorted(keys[:labeled_count])
    is_stored = np.bincount(labeled_indices, minlength=len(unique_keys)) >= min_rows
    unique_keys, counts = unique_keys[is_stored], counts[is_stored]
    indices = np.sort(np.argsort(-counts, kind="stable")[:MOST_KEYS])
    return unique_keys[indices], counts[indices]


def _lookup(
    columns: tuple[int, ...],
    keys: np.ndarray,
    kept: np.ndarray,
    counts: np.ndarray,
    n_known: int,
    labels: Labels,
) -> Learned:
    """For each `kept` key, its mean signals, shrunk toward 0, and its count in the `n_known` rows."""
    lookup = Lookup(columns, kept, np.arange(len(kept) + 1)[:, None])
    places, n = lookup.of_keys(keys)[:, 0], len(labels.weight)
    weighted = np.c_[labels.signals, np.ones(n)] * labels.weight[:, None]

    def means(is_used: np.ndarray, prior_rows: float = PRIOR_ROWS) -> np.ndarray:
        own = places[:n][is_used]
        sums = np.stack([np.bincount(own, w, len(kept) + 1) for w in weighted[is_used].T], axis=1)
        sums[-1] = 0
        return sums[:, :-1] / (sums[:, -1:] + prior_rows)

    values = _out_of_part(
        lambda is_used, rows: means(is_used)[places[rows]], labels.parts, len(keys)
    )
    counts = np.append(counts, 0)
    # A new row is not among those that were counted, so no row counts itself.
    others = (counts[places] - (np.arange(len(keys)) < n_known)).clip(min=0)
    values = np.stack([np.c_[version, np.log1p(others)] for version in values])
    # The stored means have more rows, so an equal prior would shrink them less than those that the
    # members learned to read. Predictions would overshoot, and by more than the holdout shows.
    prior_rows = PRIOR_ROWS / (labels.parts >= 0).mean()
    table = np.c_[means(np.ones(n, dtype=bool), prior_rows), np.log1p(counts)]
    centre, spread = values[:, :n_known].mean((0, 1)), values[:, :n].std((0, 1)) + 0.1
    table = ((table - centre) / spread).astype(np.float32)
    return replace(lookup, values=table), (values - centre) / spread


def _regression(column: int, terms: sparse.csr_matrix, labels: Labels) -> Learned:
    """A ridge regression of the signals on a text's terms."""
    n = len(labels.weight)

    def factors(is_used: np.ndarray) -> np.ndarray:
        roots = labels.weight[is_used, None] ** 0.5
        own = terms[np.flatnonzero(is_used)].multiply(roots.astype(np.float32)).tocsr()
        return _ridge(own, (labels.signals[is_used] * roots).astype(np.float32))

    parts = np.where(labels.parts < 0, -1, labels.parts % TEXT_PARTS)
    values = _out_of_part(
        lambda is_used, rows: terms[rows] @ factors(is_used), parts, terms.shape[0]
    )
    spread = values[:, :n].std((0, 1)) + 0.1
    kept = (factors(np.ones(n, dtype=bool)) / spread).astype(np.float32)
    return Regression((column,), kept), values / spread


def _out_of_part(
    answer: Callable[[np.ndarray, np.ndarray], np.ndarray], parts: np.ndarray, n_rows: int
) -> np.ndarray:
    """[V, n_rows, width], where `answer(is_used, rows)` learns from some labelled rows for others."""

    def compute_version(part_ids: np.ndarray) -> np.ndarray:
        every = np.pad(part_ids, (0, n_rows - len(part_ids)), constant_values=-1)
        groups = {part: np.flatnonzero(every == part) for part in np.unique(every)}
        values = [answer((part_ids >= 0) & (part_ids != k), rows) for k, rows in groups.items()]
        return np.concatenate(values)[np.concatenate([*groups.values()]).argsort()]

    return np.stack([compute_version(part_ids) for part_ids in parts])


def _ridge(terms: sparse.csr_matrix, signals: np.ndarray) -> np.ndarray:
    """[terms, W], by conjugate gradients. scikit-learn's solvers would take a pass for each signal."""
    direction = residual = terms.T @ signals
    factors, size = np.zeros_like(residual), np.square(residual).sum(0) + 1e-30
    for _ in range(TEXT_STEPS):
        image = terms.T @ (terms @ direction) + TEXT_RIDGE * direction
        step = size / ((direction * image).sum(0) + 1e-30)
        factors, residual = factors + step * direction, residual - step * image
        size, last = np.square(residual).sum(0) + 1e-30, size
        direction = residual + size / last * direction
    return factors
