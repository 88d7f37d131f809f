"""What is run: the models, and each profile's tables, seeds and budgets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bench.papers.data import SOURCES

SHARES = (0.01, 0.05, 0.2, 1.0)
FEW = 200  # labels, in the study of variants
PLAIN = "FT-Transformer"
BORROWED = ("AGATa", PLAIN)
MAX_FINETUNE_EPOCHS = 200
RATIOS = {0.2: "Ratio 0.2", 0.4: "AGATa", 0.6: "Ratio 0.6", 0.8: "Ratio 0.8"}
RANDOM = {"Random masking": "mask", "Random shuffling": "shuffle", "Random CutMix": "cutmix"}
FIXED = {"Masking only": "mask", "Shuffling only": "shuffle", "CutMix only": "cutmix"}
CLASSICAL = ("XGBoost", "Random forest", "Linear")
BASELINES = ("SAINT", "SCARF", "FT-Transformer", "MLP", *CLASSICAL)

_AGATA = {"method": "agata", "backbone": "transformer"}
NETWORKS: dict[str, dict[str, Any]] = {
    **{name: _AGATA | {"ratio": ratio} for ratio, name in RATIOS.items()},
    **{name: _AGATA | {"selection": "random", "mode": mode} for name, mode in RANDOM.items()},
    **{name: _AGATA | {"mode": mode} for name, mode in FIXED.items()},
    "Reverse": _AGATA | {"selection": "highest"},
    "SAINT": {"method": "saint", "backbone": "transformer"},
    "FT-Transformer": {"method": None, "backbone": "transformer"},
    # The default S and C are the paper's on both tables. Its temperature is SCARF's.
    "TabContrast": {"method": "tabcontrast", "temperature": 1.0},
    "SCARF": {"method": "scarf"},
    "SubTab": {"method": "subtab"},
    "VIME": {"method": "vime"},
    "MLP": {"method": None, "backbone": "mlp"},
}
MODELS = {
    "baselines": (PLAIN, "MLP"),
    "agata": ("AGATa", *RANDOM, "Reverse", *FIXED, *BASELINES),
    "tsne": ("AGATa", *RANDOM),
    "variants": (
        *(PLAIN, "Random columns", "AGATa", "[CLS] scores", "Sampled", "Scores from labels"),
        *("Sampled, kept on", "Random, kept on", "Random, then sampled"),
    ),
    "tabcontrast": ("TabContrast", "SCARF", "SubTab", "VIME", "MLP", *CLASSICAL),
}
FEW_LABELS = {
    "agata": ("AGATa", "Random shuffling", "Reverse", "FT-Transformer", "SCARF", "MLP", "XGBoost"),
    "tabcontrast": ("TabContrast", "SCARF", "SubTab", "VIME", "MLP", "XGBoost"),
}


@dataclass(frozen=True)
class Study:
    """One study's tables and budget, which is the same for every network in it.

    Attributes:
        pretrain_rows: the rows that pretraining sees, rounded up to whole epochs.
        finetune_rows: the most that fine-tuning sees, likewise. Patience may end it sooner.
        transformer: its `d_model`, `n_layers` and `n_heads`.
        sweep: the tables of the ratio sweep.
        bounded: the tables on which XGBoost gets cheaper settings.
        widest: a table with more columns sees fewer rows, in proportion.
        detailed: the tables of the ablations and of few labels, if not all.
        borrowed: the models whose runs with all labels are those of the study of variants.
    """

    tables: tuple[str, ...]
    seeds: int
    pretrain_rows: int
    finetune_rows: int
    transformer: tuple[int, int, int] = (32, 2, 4)
    sweep: tuple[str, ...] = ()
    bounded: tuple[str, ...] = ()
    widest: float = math.inf
    detailed: tuple[str, ...] | None = None
    borrowed: tuple[str, ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(("d_model", "n_layers", "n_heads"), self.transformer, strict=True))

    def budget(self, n_rows: int, n_columns: int) -> dict[str, int]:
        share = min(1, self.widest / n_columns)
        return {
            "pretrain_epochs": math.ceil(share * self.pretrain_rows / n_rows),
            "finetune_rows": round(share * self.finetune_rows),
        }

    @staticmethod
    def finetune_epochs(finetune_rows: int, n_labelled: int) -> int:
        return min(MAX_FINETUNE_EPOCHS, math.ceil(finetune_rows / n_labelled))


_SMALL = ("churn", "phoneme", "california", "gesture")
_TWELVE = tuple(name for name in SOURCES if name != "mnist")
_ELEVEN = tuple(name for name in _TWELVE if name != "year")
UNBOUNDED = 100_000_000
_SHORT = Study(_ELEVEN, 5, 125_000, 200_000, widest=20)
_LONG = Study(_TWELVE, 5, 2_500_000, UNBOUNDED, transformer=(192, 3, 8))
PROFILES = {
    "quick": {
        "baselines": Study(_SMALL, 3, 0, UNBOUNDED, transformer=(64, 3, 8)),
        "agata": replace(_SHORT, seeds=3, detailed=_SMALL, sweep=_SMALL[:3], borrowed=BORROWED),
        "tsne": Study(("higgs_small",), 1, 125_000, 200_000),
        "variants": _SHORT,
        "tabcontrast": Study(("adult", "mnist"), 3, 280_000, 480_000, bounded=("mnist",)),
    },
    "full": {
        "baselines": replace(_LONG, pretrain_rows=0, transformer=(64, 3, 8)),
        "agata": replace(_LONG, sweep=_TWELVE, borrowed=BORROWED),
        "tsne": replace(_LONG, tables=("higgs_small",)),
        "variants": _LONG,
        "tabcontrast": Study(("adult", "mnist"), 10, 5_000_000, UNBOUNDED),
    },
}


class Job(NamedTuple):
    """One model on one split. It is pretrained once, then fitted on each share of the labels."""

    study: str
    table: str
    seed: int
    model: str
    shares: tuple[float, ...]

    def row(self, labels: float) -> dict[str, Any]:
        """The columns that tell a run from the others."""
        names = {"study": self.study, "table": self.table, "model": self.model}
        return names | {"labels": labels, "seed": self.seed}


def jobs(studies: dict[str, Study]) -> Iterator[Job]:
    """Seed by seed, so that a run that stops early is balanced."""
    for seed in range(max(study.seeds for study in studies.values())):
        for name, study in studies.items():
            for table in study.tables if seed < study.seeds else ():
                swept = RATIOS.values() if table in study.sweep else ()
                for model in dict.fromkeys([*MODELS[name], *swept]):
                    if shares := _shares(name, study, table, model):
                        yield Job(name, table, seed, model, shares)


def _shares(name: str, study: Study, table: str, model: str) -> tuple[float, ...]:
    if name == "tsne":
        return (0.0, 1.0)  # before and after fine-tuning
    if name == "variants":
        return (FEW, 1.0)
    is_detailed = study.detailed is None or table in study.detailed
    if model in ("Reverse", *FIXED) and not is_detailed:
        return ()
    shares = SHARES if is_detailed and model in FEW_LABELS.get(name, ()) else (1.0,)
    return shares[:-1] if model in study.borrowed else shares
