"""The report's charts, as inline SVG. Text is escaped here; the page styles it."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

COLORS = ("#3b76d1", "#e8793a", "#2f9e6e", "#c94f8c", "#8a63d2", "#c9a227", "#2aa7b8", "#9c6644")
GREY = "#9aa0a6"
LONGEST_LABEL = 26
LEFT, RIGHT, TOP, BOTTOM = 66, 448, 10, 270  # of the area inside the axes


def bars(labels: Sequence[str], values: Sequence[float], number_format: str) -> str:
    """A horizontal bar for each label, from a common zero."""
    left, right, pitch = 190, 400, 20
    xs = _spread(np.array([0, *values]), left, right)
    marks = []
    for i, (label, value, x) in enumerate(zip(labels, values, xs[1:], strict=True)):
        y = i * pitch
        marks += [
            f"<g><title>{escape(label)}</title>",
            _text(left - 8, y + 14, _short(label, LONGEST_LABEL), "end"),
            f'<rect x="{min(x, xs[0]):.1f}" y="{y + 3}" width="{abs(x - xs[0]):.1f}" height="14" '
            f'fill="{COLORS[0] if value > 0 else GREY}"/>',
            _text(max(x, xs[0]) + 5, y + 14, format(value, number_format), "start"),
            "</g>",
        ]
    return _svg(460, pitch * len(labels), marks)


class _Axes:
    """Round ranges around some points [N, 2], with their grid and labels as the first `marks`."""

    def __init__(
        self, points: np.ndarray, x_label: str, y_label: str, least_step: float = 0
    ) -> None:
        self.xs, self.ys = _ticks(points[:, 0], least_step), _ticks(points[:, 1])
        self.marks = [
            _text((LEFT + RIGHT) / 2, BOTTOM + 36, x_label, "middle"),
            _upright(10, (TOP + BOTTOM) / 2, y_label),
        ]
        for label, x in zip(_labels(self.xs), _spread(self.xs, LEFT, RIGHT), strict=True):
            self.marks.append(f'<path class="grid" d="M{x:.1f} {TOP}V{BOTTOM}"/>')
            self.marks.append(_text(x, BOTTOM + 17, label, "middle"))
        for label, y in zip(_labels(self.ys), _spread(self.ys, BOTTOM, TOP), strict=True):
            self.marks.append(f'<path class="grid" d="M{LEFT} {y:.1f}H{RIGHT}"/>')
            self.marks.append(_text(LEFT - 6, y + 4, label, "end"))

    def places(self, points: np.ndarray) -> list[tuple[float, float]]:
        points = points[np.isfinite(points).all(axis=1)]
        xs = np.interp(points[:, 0], self.xs[[0, -1]], [LEFT, RIGHT])
        return list(zip(xs, np.interp(points[:, 1], self.ys[[0, -1]], [BOTTOM, TOP]), strict=True))

    def guide(self, left: float, right: float) -> None:
        """A dashed line across the chart, between these two heights."""
        (x1, y1), (x2, y2) = self.places(np.c_[self.xs[[0, -1]], [left, right]])
        self.marks.append(f'<path class="guide" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>')

    def svg(self) -> str:
        return _svg(460, BOTTOM + 42, self.marks)


def curves(
    named: Mapping[str, np.ndarray],
    x_label: str,
    y_label: str,
    guide: tuple[float, float] | None = None,
    is_unit: bool = False,
) -> str:
    """A line through each set of points [N, 2]. Both axes run from 0 to 1, or x counts from 1."""
    every = np.eye(2) if is_unit else np.concatenate(list(named.values()))
    axes = _Axes(every, x_label, y_label, least_step=not is_unit)
    if guide:
        axes.guide(*guide)
    for color, points in zip(COLORS, named.values(), strict=False):
        places = axes.places(points)
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        axes.marks.append(f'<polyline stroke="{color}" points="{path}"/>')
        axes.marks += [_dot(*place, 3, color) for place in places if len(places) <= 12]
    return axes.svg() + (legend(dict(zip(named, COLORS, strict=False))) if any(named) else "")


def dots(points: np.ndarray, x_label: str, y_label: str, is_diagonal: bool = False) -> str:
    """Points [N, 2], around the diagonal or around the height 0."""
    every = np.r_[points, points[:, ::-1] if is_diagonal else points * [1, 0]]
    axes = _Axes(every, x_label, y_label)
    marks = "".join(_dot(*place, 2.2, COLORS[0]) for place in axes.places(points))
    axes.marks.append(f'<g class="cloud">{marks}</g>')
    axes.guide(*axes.ys[[0, -1]] * is_diagonal)
    return axes.svg()


def matrix(names: Sequence[str], counts: np.ndarray, x_label: str, y_label: str) -> str:
    """A square of counts, each shaded by its share of its row."""
    left, top, width = 100, 44, 348 / len(names)
    height, shares = min(60, 270 / len(names)), counts / counts.sum(1, keepdims=True).clip(min=1)
    marks = [
        _text(left + 174, 12, x_label, "middle"),
        _upright(10, top + height * len(names) / 2, y_label),
    ]
    for i, name in enumerate(names):
        y = top + i * height
        marks += [
            f"<g><title>{escape(name)}</title>",
            _text(left - 6, y + height / 2 + 4, _short(name, 10), "end"),
            _text(left + (i + 0.5) * width, top - 8, _short(name, int(width / 7.5)), "middle"),
            "</g>",
        ]
        for j, count in enumerate(counts[i]):
            x, shown = (
                left + j * width,
                f"{count:,}" if count < 10 ** (width // 9) else _brief(count),
            )
            marks.append(
                f'<rect x="{x:.1f}" y="{y:.1f}" width="{width - 1:.1f}" height="{height - 1:.1f}" '
                f'fill="{COLORS[0]}" opacity="{0.04 + 0.6 * shares[i, j] ** 0.5:.2f}"/>'
            )
            if count or len(names) <= 4:
                marks.append(_text(x + width / 2, y + height / 2 + 4, shown, "middle"))
    return _svg(460, math.ceil(top + height * len(names)), marks)


def scatter(points: np.ndarray, colors: Sequence[str]) -> str:
    """Points [N, 2], without axes."""
    xs, ys = _spread(points[:, 0], 10, 930), _spread(points[:, 1], 510, 10)
    marks = [
        f'<circle class="row" cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{color}"/>'
        for x, y, color in zip(xs, ys, colors, strict=True)
    ]
    return _svg(940, 520, marks)


def legend(colors: Mapping[str, str]) -> str:
    items = (f'<li><i style="background:{c}"></i>{escape(name)}</li>' for name, c in colors.items())
    return f'<ul class="legend">{"".join(items)}</ul>'


def _spread(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Maps the least value to `start` and the greatest to `end`."""
    return start + (values - values.min()) / (np.ptp(values) or 1) * (end - start)


def _ticks(values: np.ndarray, least_step: float = 0) -> np.ndarray:
    """A few round numbers that enclose the values.

    >>> _ticks(np.array([0.3, 8.2])).tolist(), len(_ticks(np.array([0, 1])))
    ([0.0, 2.0, 4.0, 6.0, 8.0, 10.0], 6)
    """
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    rough = max((np.ptp(finite) or abs(finite[0]) or 1) / 5, least_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    first = math.floor(finite.min() / step)
    return step * np.arange(first, max(first + 1, math.ceil(finite.max() / step)) + 1)


def _labels(ticks: np.ndarray) -> list[str]:
    """As short as tells them apart."""
    briefs = [_brief(tick) for tick in ticks]
    return briefs if len(set(briefs)) == len(ticks) else [f"{tick:.12g}" for tick in ticks]


def _brief(value: float) -> str:
    """
    >>> [_brief(value) for value in (0.30000001, 950, 25_000, -4e6)]
    ['0.3', '950', '25k', '-4M']
    """
    power = min(3, int(math.log10(abs(value)) // 3)) if abs(value) >= 10_000 else 0
    return f"{value / 1000**power:.4g}{' kMG'[power]}".strip()


def _short(label: str, most: int) -> str:
    return label if len(label) <= most else label[: max(1, most - 1)] + "…"


def _dot(x: float, y: float, radius: float, color: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{color}"/>'


def _upright(x: float, y: float, text: str) -> str:
    return f'<g transform="rotate(-90 {x} {y:.1f})">{_text(x, y + 4, text, "middle")}</g>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(width: int, height: int, marks: list[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}">{"".join(marks)}</svg>'
