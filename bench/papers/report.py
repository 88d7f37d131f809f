"""Writes the result rows into the marked parts of a page, and draws its plots."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.papers import claims, plots, results
from bench.papers.plan import (
    BASELINES,
    FEW,
    FEW_LABELS,
    FIXED,
    MODELS,
    RANDOM,
    UNBOUNDED,
    Study,
    jobs,
)

MARKED = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)


def write(profile: dict[str, Study], folder: Path, docs: Path) -> None:
    page, own_rows = docs / "reproductions.md", results.read(folder)
    lent = own_rows[(own_rows.study == "variants") & own_rows.model.isin(profile["agata"].borrowed)]
    lent = lent[(lent.labels == 1) & (lent.seed < profile["agata"].seeds)]
    text, rows = (
        page.read_text(encoding="utf-8"),
        pd.concat([own_rows, lent.assign(study="agata")], ignore_index=True),
    )
    figures = {
        "ratio-plot": ("agata-ratio", plots.ratio(rows, profile["agata"].sweep)),
        "tsne-plot": ("agata-tsne", plots.tsne(rows, folder)),
        **{f"{s}-labels-plot": (f"{s}-labels", plots.labels(rows, s)) for s in FEW_LABELS},
    }
    sections = _tables(profile, rows) | {
        mark: _image(docs, name, figure) for mark, (name, figure) in figures.items()
    }
    budget = _budget(profile, own_rows)
    sections["budget"] = f"These are the `{folder.name}` profile's results.\n\n{budget}"
    results.write(page, MARKED.sub(lambda m: f"{m[1]}\n{sections[m[2]]}\n\n{m[3]}", text))


def _tables(profile: dict[str, Study], rows: pd.DataFrame) -> dict[str, str]:
    published = results.published()

    def cell(study: str, table: str, model: str) -> str:
        scores = rows.score[
            (rows.study == study)
            & (rows.table == table)
            & (rows.model == model)
            & (rows.labels == 1)
        ]
        quoted = published[table].get((study.replace("baselines", "agata"), model))
        return _cell(scores, quoted, profile[study].seeds, 4 if study == "tabcontrast" else 3)

    def scores(study: str, models: Iterable[str], tables: Sequence[str] = ()) -> str:
        tables = tables or profile[study].tables
        models = list(models)
        return _markdown(["", *models], ([t, *(cell(study, t, m) for m in models)] for t in tables))

    return {
        "baselines": scores("baselines", MODELS["baselines"]),
        **{f"variants-{name}": _variants(rows, n) for name, n in (("few", FEW), ("all", 1))},
        "claims": _markdown(["Claim", "Our tally"], claims.claims(rows).items()),
        "pretraining": _markdown(["Comparison", "Our tally"], claims.pretraining(rows).items()),
        "random": scores("agata", ["AGATa", *RANDOM]),
        "models": scores("agata", ["AGATa", *BASELINES]),
        "ablations": scores("agata", ["AGATa", "Reverse", *FIXED], profile["agata"].detailed or ()),
        "tabcontrast": scores("tabcontrast", MODELS["tabcontrast"]),
    }


def _variants(rows: pd.DataFrame, labels: float) -> str:
    """Each model's error over that of random columns, as geometric means over the seeds."""
    rows = rows[(rows.study == "variants") & (rows.labels == labels)]
    if rows.empty:
        return "Not run."
    errors = rows.pivot_table("error", ["table", "seed"], "model")
    models = [name for name in MODELS["variants"] if name in errors and name != "Random columns"]
    logs = np.log(errors[models].div(errors["Random columns"], axis=0))
    by_table, by_seed = logs.groupby("table").mean(), logs.groupby("seed").mean()
    lines = [[table, *np.exp(own).map("{:.3f}".format)] for table, own in by_table.iterrows()]
    means = (f"**{np.exp(by_table[m].mean()):.3f}** ± {by_seed[m].sem():.3f}" for m in models)
    wins = (f"**{(by_table[m] < 0).sum()} of {by_table[m].count()}**" for m in models)
    return _markdown(["", *models], [*lines, ["Geometric mean", *means], ["Tables won", *wins]])


def _cell(scores: pd.Series, quoted: float | None, seeds: int, digits: int) -> str:
    """For example `0.861 ± 0.004 *(0.879)*`."""
    if scores.mean() > 100 or (quoted or 0) > 100:
        digits = 0
    parts = []
    if len(scores):
        parts.append(f"{scores.mean():.{digits}f}")
    if len(scores) > 1:
        parts.append(f"± {scores.std():.{digits}f}")
    if 0 < len(scores) < seeds:
        parts.append(f"n={len(scores)}")
    if pd.notna(quoted):
        parts.append(f"*({quoted:.{digits}f})*")
    return " ".join(parts)


def _budget(profile: dict[str, Study], rows: pd.DataFrame) -> str:
    header = ["Study", "Seeds", "Rows seen in pretraining", "At most in fine-tuning"]
    lines = []
    for name, study in profile.items():
        done = rows[rows.study == name]
        planned = sum(len(job.shares) for job in jobs({name: study}))
        sizes = study.seeds, study.pretrain_rows, study.finetune_rows
        budget = ["no limit" if n == UNBOUNDED else f"{n:,}" for n in sizes]
        minutes = f"{done.cpu_seconds.sum() / 60:.0f}"
        lines.append([name, *budget, f"{len(done)} of {planned}", minutes])
    return _markdown([*header, "Runs finished", "CPU minutes"], lines)


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _image(docs: Path, name: str, figure: Figure | None) -> str:
    if figure is None:
        return "Not run."
    (docs / "plots").mkdir(exist_ok=True)
    figure.savefig(docs / "plots" / f"{name}.png", dpi=100)
    return f"![{name}](plots/{name}.png)"
