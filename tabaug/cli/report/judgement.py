"""The part of the report that says how good the predictions of one target are."""

from collections.abc import Iterator
from html import escape

import numpy as np
from sklearn import metrics

from tabaug.cli.report import charts
from tabaug.cli.report.markup import figures, part, section
from tabaug.cli.scores import baseline_of, named_scores, number
from tabaug.tables.cells import spread
from tabaug.tables.targets import Classes, Outcome

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MOST_CURVES, MOST_CONFUSED, MOST_DOTS, MOST_CORNERS = 6, 12, 1500, 400
MOST_BINS, BIN_ROWS = 10, 30


def judgement(outcome: Outcome, title: str) -> str:
    scores = "".join(
        f"<div><dt>{escape(name[0].upper() + name[1:])}</dt><dd>{value}</dd>"
        f'<dd class="baseline">baseline {baseline}</dd></div>'
        for name, value, baseline in named_scores(outcome)
    )
    note = f"{len(outcome.y):,} rows. The baseline always predicts {baseline_of(outcome)}."
    sections = _of_classes if isinstance(outcome.target, Classes) else _of_quantity
    return part(title, note, sections(outcome), f"<dl>{scores}</dl>")


def _of_classes(outcome: Outcome) -> Iterator[str]:
    counts = np.bincount(outcome.y, outcome.weight, outcome.target.width)
    by_count = np.argsort(-counts, kind="stable")
    commonest = by_count[: np.count_nonzero(counts)]
    is_binary = outcome.target.width == 2
    if len(commonest) > 1:
        yield from _curves(outcome, [outcome.positive] if is_binary else [*commonest[:MOST_CURVES]])
    if is_binary:
        yield _thresholds(outcome)
    yield _calibration(outcome)
    yield _confusion(outcome, np.sort(by_count[:MOST_CONFUSED]))


def _curves(outcome: Outcome, classes: list[int]) -> Iterator[str]:
    rocs, precisions = {}, {}
    for c in classes:
        name, given = str(outcome.target.classes[c]), (outcome.y == c, outcome.predicted[:, c])
        false, found, _ = metrics.roc_curve(*given, sample_weight=outcome.weight)
        precision, recall, _ = metrics.precision_recall_curve(*given, sample_weight=outcome.weight)
        rocs[name], precisions[name] = _corners(false, found), _corners(recall[:-1], precision[:-1])
    which, chance = "Each class against the rest. ", None
    if outcome.target.width == 2:
        share = np.average(outcome.y == outcome.positive, weights=outcome.weight)
        which, chance = "", (share, share)
    elif len(classes) < outcome.target.width:
        which = f"Each of the {len(classes)} commonest classes against the rest. "
    yield section(
        "ROC",
        f"{which}A guess follows the dashed line.",
        charts.curves(rocs, "false positive rate", "recall", guide=(0, 1), is_unit=True),
    )
    yield section(
        "Precision against recall",
        which or "A guess follows the dashed line.",
        charts.curves(precisions, "recall", "precision", guide=chance, is_unit=True),
    )


def _corners(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """As many points of a curve as a chart can show, evenly along its length."""
    length = np.r_[0, np.cumsum(np.abs(np.diff(xs)) + np.abs(np.diff(ys)))]
    kept = np.unique(length.searchsorted(np.linspace(0, length[-1], MOST_CORNERS)))
    return np.c_[xs, ys][kept]


def _thresholds(outcome: Outcome) -> str:
    is_true, chances = outcome.y == outcome.positive, outcome.predicted[:, outcome.positive]

    def share(these: np.ndarray, among: np.ndarray) -> str:
        whole = outcome.weight[among].sum()
        return f"{outcome.weight[these & among].sum() / whole:.1%}" if whole else "none"

    rows = [
        (
            f"{cut:g}",
            share(flagged := chances >= cut, np.ones_like(is_true)),
            share(is_true, flagged),
            share(flagged, is_true),
            share(flagged, ~is_true),
        )
        for cut in THRESHOLDS
    ]
    return section(
        "Thresholds",
        f"If a row is flagged as {str(outcome.target.classes[outcome.positive])!r} from this "
        "probability on.",
        figures(["Threshold", "Flagged", "Precision", "Recall", "False positive rate"], rows),
    )


def _calibration(outcome: Outcome) -> str:
    if outcome.target.width == 2:
        chances, is_true = outcome.predicted[:, outcome.positive], outcome.y == outcome.positive
        name = str(outcome.target.classes[outcome.positive])
    else:
        chances, is_true = outcome.predicted.max(1), outcome.predicted.argmax(1) == outcome.y
        name = "the likeliest class"
    n_bins = min(MOST_BINS, max(1, len(chances) // BIN_ROWS))
    order = np.argsort(chances, kind="stable")
    bins = np.array_split(order[outcome.weight[order] > 0], n_bins)
    both = np.c_[chances, is_true]
    points = np.array([np.average(both[own], 0, outcome.weight[own]) for own in bins if len(own)])
    return section(
        "Calibration",
        "Points hold equally many rows. On the dashed line, probabilities mean what they say.",
        charts.curves(
            {name: points}, "predicted probability", "observed share", guide=(0, 1), is_unit=True
        ),
    )


def _confusion(outcome: Outcome, shown: np.ndarray) -> str:
    names = [str(label) for label in outcome.target.classes[shown]]
    places = np.full(outcome.target.width, len(shown))
    places[shown] = range(len(shown))
    names += ["(others)"] * (len(shown) < outcome.target.width)
    pairs = places[outcome.y] * len(names) + places[outcome.predicted.argmax(1)]
    counts = np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1)
    note = "Rows by their true and their likeliest class. The shade is the share of the true class."
    return section("Confusion matrix", note, charts.matrix(names, counts, "predicted", "true"))


def _of_quantity(outcome: Outcome) -> Iterator[str]:
    rows = spread(len(outcome.y), MOST_DOTS)
    y, predicted = outcome.y[rows], outcome.predicted[rows, 0]
    some = f" A sample of {len(rows):,} rows." * (len(rows) < len(outcome.y))
    yield section(
        "Predicted against true",
        f"A perfect prediction lies on the dashed line.{some}",
        charts.dots(np.c_[y, predicted], "true", "predicted", is_diagonal=True),
    )
    residuals = outcome.y - outcome.predicted[:, 0]
    low, high = np.quantile(residuals, [0.05, 0.95])
    yield section(
        "Residuals",
        f"Nine in ten lie from {number(low)} to {number(high)}. A bend is a pattern that was missed.",
        charts.dots(np.c_[predicted, residuals[rows]], "predicted", "true minus predicted"),
    )
