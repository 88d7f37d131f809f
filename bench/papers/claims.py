"""Counts how often each of the papers' claims holds in our results."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd
from scipy.stats import t as student

from bench.papers.plan import BASELINES, FIXED, RANDOM, RATIOS, SHARES

LEVEL = 0.05


def merits(rows: pd.DataFrame, study: str, labels: float = 1.0) -> pd.DataFrame:
    """A row for each (table, seed) and a column for each model, where higher is better."""
    rows = rows[(rows.study == study) & (rows.labels == labels)]
    merit = rows.score.where(rows.metric != "rmse", -rows.score)
    return rows.assign(merit=merit).pivot(index=["table", "seed"], columns="model", values="merit")


def _by_table(merit: pd.DataFrame, models: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Each table's seeds on which all of `models` have run."""
    return dict(iter(merit.reindex(columns=list(models)).dropna().groupby("table")))


def _leads(merit: pd.DataFrame, model: str, others: Iterable[str]) -> list[pd.Series]:
    """The model's lead on each seed, for each table and each of `others`."""
    return [
        seeds[model] - seeds[other]
        for other in others
        for seeds in _by_table(merit, [model, other]).values()
    ]


def _is_clear(lead: pd.Series) -> bool:
    """A paired, two-sided t-test over the seeds."""
    return len(lead) > 1 and abs(lead.mean()) > student.isf(LEVEL / 2, len(lead) - 1) * lead.sem()


def tally(leads: list[pd.Series]) -> str:
    if not leads:
        return "not run"
    ahead = [lead for lead in leads if lead.mean() > 1e-6]  # scores are stored to six places
    behind = [lead for lead in leads if lead.mean() < -1e-6]
    return (
        f"ahead in {len(ahead)} of {len(leads)} ({sum(map(_is_clear, ahead))} clearly), "
        f"tied in {len(leads) - len(ahead) - len(behind)}, "
        f"behind in {len(behind)} ({sum(map(_is_clear, behind))} clearly)"
    )


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts) or "not run"


def claims(rows: pd.DataFrame) -> dict[str, str]:
    """Each claim, and its tally."""
    agata, contrast = merits(rows, "agata"), merits(rows, "tabcontrast")
    over_best = [
        seeds.AGATa - seeds[seeds[list(BASELINES)].mean().idxmax()]
        for seeds in _by_table(agata, ["AGATa", *BASELINES]).values()
    ]
    sweeps = {
        table: seeds.mean().set_axis(list(RATIOS))
        for table, seeds in _by_table(agata, RATIOS.values()).items()
    }
    best = Counter(sweep.idxmax() for sweep in sweeps.values())
    return {
        "AGATa beats each random augmentation on every table": tally(
            _leads(agata, "AGATa", RANDOM)
        ),
        "AGATa beats the best other model on 10 of 12 tables": tally(over_best),
        "AGATa beats Reverse": tally(_leads(agata, "AGATa", ["Reverse"])),
        "The dynamic mode is at least as good as each fixed one": tally(
            _leads(agata, "AGATa", FIXED)
        ),
        "The result is nearly flat in the ratio": _listed(
            f"{table} spans {sweep.max() - sweep.min():.3f}" for table, sweep in sweeps.items()
        ),
        "The best ratio is most often 0.4": _listed(
            f"{ratio} on {best[ratio]} of {len(sweeps)}" for ratio in RATIOS if sweeps
        ),
        **{
            f"AGATa's t-SNE separates the classes best, {when} fine-tuning": tally(
                _leads(merits(rows, "tsne", labels), "AGATa", RANDOM)
            )
            for labels, when in ((0.0, "before"), (1.0, "after"))
        },
        "TabContrast beats SCARF": tally(_leads(contrast, "TabContrast", ["SCARF"])),
        "Its lead is larger on the wider table": _listed(
            f"{(seeds.TabContrast - seeds.SCARF).mean():+.4f} on {table}"
            for table, seeds in _by_table(contrast, ["TabContrast", "SCARF"]).items()
        ),
    }


def pretraining(rows: pd.DataFrame) -> dict[str, str]:
    """Each paper's method against its own backbone without pretraining, by share of the labels."""
    pairs = ("agata", "AGATa", "FT-Transformer"), ("tabcontrast", "TabContrast", "MLP")
    return {
        f"{model} against {plain}, {share:.0%} of the labels": tally(
            _leads(merits(rows, study, share), model, [plain])
        )
        for study, model, plain in pairs
        for share in SHARES
    }
