"""The report's figures."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.papers import results
from bench.papers.plan import FEW_LABELS, MODELS, RATIOS, SHARES

PANELS_ACROSS = 3


def _panels(rows: pd.DataFrame) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each table, with that table's rows."""
    tables = rows.groupby("table")
    down = -(-len(tables) // PANELS_ACROSS)
    across = -(-len(tables) // down)
    figure = Figure(figsize=(3.4 * across + 1.8, 2.9 * down), layout="constrained")
    panels = []
    for i, (table, own) in enumerate(tables, start=1):
        axes = figure.add_subplot(down, across, i)
        metric = "RMSE (lower is better)" if own.metric.iloc[0] == "rmse" else "accuracy"
        axes.set(title=table, ylabel=metric)
        axes.spines[["top", "right"]].set_visible(False)
        panels.append((axes, own))
    return figure, panels


def _line(axes: Axes, x: pd.Series, score: pd.Series, name: str, color: str) -> None:
    """The mean over the seeds, with one standard deviation."""
    by_x = score.groupby(x).agg(["mean", "std"])
    axes.errorbar(by_x.index, by_x["mean"], by_x["std"], fmt="o-", ms=4, color=color, label=name)


def _legend(figure: Figure) -> Figure:
    lines: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        lines.update(zip(names, handles, strict=True))
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    return figure


def ratio(rows: pd.DataFrame, tables: Sequence[str]) -> Figure | None:
    rows = rows[(rows.study == "agata") & (rows.labels == 1) & rows.table.isin(tables)]
    if rows.empty:
        return None
    figure, panels = _panels(rows)
    for axes, own in panels:
        ratios = own.model.map({name: value for value, name in RATIOS.items()})
        _line(axes, ratios, own.score, "AGATa", "C0")
        plain = own.score[own.model == "FT-Transformer"].mean()
        axes.axhline(plain, color="gray", linestyle="--", label="No pretraining")
        axes.set(xlabel="share of the columns corrupted", xticks=list(RATIOS))
    return _legend(figure)


def labels(rows: pd.DataFrame, study: str) -> Figure | None:
    rows = rows[rows.study == study]
    rows = rows[rows.table.isin(rows.table[rows.labels < 1])]
    if rows.empty:
        return None
    figure, panels = _panels(rows)
    for axes, own in panels:
        for i, model in enumerate(FEW_LABELS[study]):
            runs = own[own.model == model]
            _line(axes, runs.labels, runs.score, model, f"C{i}")
        axes.set(xlabel="share of the labels", xscale="log")
        axes.set_xticks(SHARES, [f"{share:.0%}" for share in SHARES])
    return _legend(figure)


def tsne(rows: pd.DataFrame, folder: Path) -> Figure | None:
    rows = rows[(rows.study == "tsne") & (rows.seed == 0)]
    if rows.empty:
        return None
    models = MODELS["tsne"]
    figure = Figure(figsize=(3 * len(models), 6.2), layout="constrained")
    for run in rows.itertuples():
        axes = figure.add_subplot(
            2, len(models), int(run.labels) * len(models) + models.index(run.model) + 1
        )
        points = pd.read_csv(results.points_path(folder, run.model, run.labels))
        axes.scatter(points.x, points.y, s=4, c=[f"C{label}" for label in points.label], lw=0)
        stage = "fine-tuned" if run.labels else "pretrained"
        axes.set_title(f"{run.model}, {stage}: {run.score:.3f}", fontsize=10)
        axes.set(xticks=[], yticks=[])
    return figure
