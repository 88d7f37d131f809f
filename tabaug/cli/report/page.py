"""The page, and its parts about training and the columns."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.manifold import TSNE

import tabaug
from tabaug.cli.report import charts
from tabaug.cli.report.judgement import judgement
from tabaug.cli.report.markup import part, section
from tabaug.estimators import TabAugModel
from tabaug.estimators.heldout import NotKeptError
from tabaug.estimators.labels import target_columns
from tabaug.files import PathLike, atomic_write
from tabaug.tables import Table
from tabaug.tables.targets import Outcome

MAP_ROWS = 1000
MOST_BARS, MOST_TARGETS = 30, 20
LEAST_RANGE = 0.05  # of corruption rates. Within it, and within chance, columns were treated alike.
SHADES = ("#f2cf4a", "#7cc465", "#24a08a", "#33689e", "#5b2a86")
STAGES = {
    "pretrain": "Pretraining",
    "contrast": "Pulling neighbours together",
    "finetune": "Fine-tuning",
    "imitate": "Imitating the teachers",
    "distill": "Distilling",
}


def write_report(
    model: TabAugModel, X: Any, y: Any, path: PathLike, *, outcomes: Sequence[Outcome] = ()
) -> None:
    """Writes the page. A sample of `X` makes the map, and `y`, which may be None, colours it.

    The predictions are judged on the fit's held-out rows, or on `outcomes` from `model.outcomes`.
    """
    used, weights = len(model.schema_.needed), model.n_parameters_
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(type(model).__name__),
        facts=f"It uses {used:,} of {model.n_features_in_:,} columns, and trained {weights:,} weights.",
        judgements="".join(_judgements(model, outcomes)),
        rankings=part("What the model looks at", "", _rankings(model)),
        map=_map(model, X, y, is_test=any(not own.is_held_out for own in outcomes)),
        curves=part("Training", "", _curves(model)),
        columns=_columns(model),
        version=tabaug.__version__,
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, "utf-8")


def _judgements(model: Any, outcomes: Sequence[Outcome]) -> Iterator[str]:
    if not outcomes and len(model.targets_):
        try:
            outcomes = model.outcomes()
        except NotKeptError as lack:
            yield f"<p>{escape(str(lack))}</p>"
    for outcome in outcomes[:MOST_TARGETS]:
        whose = f": {outcome.target.name}" if outcome.target.name else ""
        if len(outcome.y):
            yield judgement(
                outcome, f"On {'held-out' if outcome.is_held_out else 'test'} rows{whose}"
            )
    if len(outcomes) > MOST_TARGETS:
        yield f"<p>These are the first {MOST_TARGETS} of {len(outcomes):,} targets.</p>"


def _curves(model: TabAugModel) -> Iterator[str]:
    """A chart for each loss, since training and held-out rows need not be measured alike."""
    trained, judged = "cross-entropy", "Brier score"
    if not is_classifier(model):
        trained = judged = "squared error, in variances of the target"
        if any(hasattr(target, "ceiling") for target in model.targets_):
            trained = "Tweedie deviance"
    elif model.plan_["recipe"] == "paper" and model._held_out is None:  # an older model
        judged = "cross-entropy"
    for stage, epochs in model.history_.groupby("stage", sort=False):
        name = stage.removeprefix("backtest-")
        title = STAGES.get(name, name) + " without the latest rows" * (name != stage)
        counts = f"Epochs: {len(epochs):,}. Rows in each: {epochs['rows'].max():,}."
        loss = "the method's loss" if name in ("pretrain", "contrast") else trained
        for key, whose, note, label in [
            ("loss", "", counts, loss),
            ("validation_loss", ": held-out rows", "This decides which weights are kept.", judged),
        ]:
            if key in epochs and epochs[key].notna().any():
                points = epochs[["epoch", key]].to_numpy(float)
                yield section(title + whose, note, charts.curves({"": points}, "epoch", label))


def _rankings(model: TabAugModel) -> Iterator[str]:
    def ranking(title: str, note: str, values: np.ndarray, number_format: str) -> str:
        used = [j for j in model.schema_.needed if not np.isnan(values[j])]
        if n_left := len(model.schema_.needed) - len(used):
            note += f" Columns that max_time left unmeasured: {n_left:,}."
        used.sort(key=lambda j: -values[j])
        if len(used) > MOST_BARS:
            used, note = used[:MOST_BARS], f"{note} These are the top {MOST_BARS} of {len(used):,}."
        names = [model.schema_.columns[j].name for j in used]
        return section(title, note, charts.bars(names, values[used].tolist(), number_format))

    if hasattr(model, "feature_importances_"):
        note = "The rise in held-out loss when a column is shuffled."
        yield ranking("Importances", note, model.feature_importances_, ".3f")
    if model.corruption_rates_ is not None and _are_uneven(model.corruption_rates_, model):
        note = "How often pretraining corrupted a column."
        yield ranking("Corruption", note, model.corruption_rates_, ".0%")


def _are_uneven(rates: np.ndarray, model: TabAugModel) -> bool:
    history, rates = model.history_, rates[model.schema_.needed]
    n_rows = history["rows"][history["stage"] == "pretrain"].sum() or np.inf
    return bool(np.ptp(rates) > LEAST_RANGE + 3 / n_rows**0.5)


def _map(model: TabAugModel, X: Any, y: Any, is_test: bool) -> str:
    known = np.arange(len(X))
    if y is not None:
        y = np.asarray(y).reshape(len(X), -1)[:, 0]
        y = None if pd.isna(y).all() else y  # Only the other targets have labels.
    if y is not None:
        known = known[target_columns(y, getattr(model, "missing_labels", None) or ())[1]]
    if len(known) < 2:
        return ""
    rows = np.random.default_rng(0).permutation(known)[:MAP_ROWS]
    sample = Table.of(X).take(rows)
    tsne = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, init="random", random_state=0)
    points = np.asarray(tsne.fit_transform(np.asarray(model.transform(sample))))
    note = f"t-SNE of the embeddings of {len(rows):,} rows. Neighbours look alike to the model."
    if y is None:
        return part("Map", note, (), charts.scatter(points, charts.COLORS[:1] * len(rows)))
    target = pd.Series(y[rows])
    colors, key = _by_class(target) if is_classifier(model) else _by_quantile(target)
    note += f" Colour shows the {'first ' * (len(model.targets_) > 1)}target."
    note += " Rows that it trained on separate better than new ones will." * (not is_test)
    return part("Map", note, (), charts.scatter(points, colors) + charts.legend(key))


def _by_class(labels: pd.Series) -> tuple[list[str], dict[str, str]]:
    """Each row's colour, and the legend. The commonest classes get colours of their own."""
    labels = labels.astype(str)
    key = dict(zip(labels.value_counts().index, charts.COLORS, strict=False))
    colors = [key.get(label, charts.GREY) for label in labels]
    return colors, key | ({"(other classes)": charts.GREY} if charts.GREY in colors else {})


def _by_quantile(values: pd.Series) -> tuple[list[str], dict[str, str]]:
    values = pd.to_numeric(values).astype(float)
    shades = ((values.rank() - 0.5) * len(SHADES) // len(values)).astype(int)
    groups = values.groupby(shades)
    key = {f"{group.min():.6g} to {group.max():.6g}": SHADES[shade] for shade, group in groups}
    return [SHADES[shade] for shade in shades], key


def _columns(model: TabAugModel) -> str:
    rows = []
    for column in model.schema_.columns:
        cells = column.name, column.kind, f"{column.missing:,}", column.describe()
        tags = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        rows.append(f'<tr class="{escape(column.kind)}">{tags}</tr>')
    return "\n".join(rows)
