"""The page's parts, as HTML. Text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape


def section(title: str, note: str, body: str) -> str:
    return f"<section><h3>{escape(title)}</h3><p>{escape(note)}</p>{body}</section>"


def part(title: str, note: str, sections: Iterable[str], opening: str = "") -> str:
    """Sections two abreast under a heading, or nothing if there is nothing to show."""
    if not (body := "".join(sections)) and not opening:
        return ""
    return f'<h2>{escape(title)}</h2><p>{escape(note)}</p>{opening}<div class="pair">{body}</div>'


def figures(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose first column names its rows."""
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
    return f'<table class="figures">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
