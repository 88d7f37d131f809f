"""The estimators' keywords, declared once. The command makes its flags from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

_NAMED = ("agata", "tabcontrast", "scarf", "vime", "subtab", "saint", "dae", "switchtab", "bins")
METHODS = ("auto", *_NAMED, None)
METHOD_KEYWORDS = (
    *("ratio", "temperature"),
    *("mode", "selection", "mask_with"),
    *("n_subsets", "n_clusters", "centers"),
)
"""A method gets those that its constructor names."""


@runtime_checkable
class Draws(Protocol):
    """A NumPy RandomState or Generator, from which each fit draws its seed."""

    def bytes(self, length: int) -> bytes: ...


def _setting(default: Any, help: str, type: type = str, **limits: Any) -> Any:
    """`limits` holds `choices`, or an inclusive `low` and `high`."""
    return field(default=default, metadata={"help": help, "type": type, **limits})


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """How to pretrain and fine-tune. A keyword left at None takes the method's own value."""

    method: Any = _setting("auto", "pretraining method, or none", choices=METHODS)
    backbone: str | None = _setting(None, "the network", choices=("transformer", "mlp", None))
    d_model: int | None = _setting(None, "width of the network", int, low=2)
    n_layers: int | None = _setting(None, "blocks or layers", int, low=1)
    n_heads: int = _setting(8, "attention heads of the transformer", int, low=1)
    dropout: float | None = _setting(None, "dropout rate", float, low=0, high=0.99)
    numeric_embedding: str | None = _setting(
        None, "how a number enters the network", choices=("linear", "periodic", None)
    )
    ratio: float | None = _setting(None, "share of a row's cells to corrupt", float, low=0, high=1)
    mode: str = _setting(
        "dynamic", "AGATa: the corruption", choices=("dynamic", "mask", "shuffle", "cutmix")
    )
    selection: str = _setting(
        "lowest", "AGATa: which columns, by attention", choices=("lowest", "highest", "random")
    )
    mask_with: str = _setting("token", "AGATa: what masking writes", choices=("token", "mean"))
    temperature: float | None = _setting(None, "of the contrastive loss", float, low=1e-6)
    n_subsets: int | None = _setting(None, "TabContrast: column subsets", int, low=1)
    n_clusters: int | None = _setting(None, "TabContrast: clusters in each subset", int, low=1)
    centers: str = _setting(
        "rows", "TabContrast: what a centre is the mean of", choices=("rows", "embeddings")
    )
    corrupt_finetuning: bool = _setting(
        False, "named methods: also corrupt random cells in fine-tuning, for few labels", bool
    )
    batch_size: int | None = _setting(None, "rows per step", int, low=1)
    learning_rate: float | None = _setting(None, "of AdamW", float, low=0)
    pretrain_epochs: int | None = _setting(None, "passes over all rows", int, low=0)
    finetune_epochs: int | None = _setting(None, "most passes over the labelled rows", int, low=0)
    patience: int = _setting(16, "epochs without a better validation loss", int, low=1)
    max_time: float | None = _setting(None, "seconds that the fit may take", float, low=0)
    checkpoint_dir: str | Path | None = _setting(None, "folder to resume training from")
    backend: str = _setting(
        "auto",
        "kernels to train and predict with; faiss takes over only the searches for nearest points",
        choices=("auto", "triton", "native", "reference", "faiss"),
    )
    precision: str = _setting(
        "auto", "of training; auto is bf16 where that is fast", choices=("auto", "fp32", "bf16")
    )
    device: str = _setting("auto", "cpu, cuda, cuda:1, ...; auto takes a GPU if there is one")
    random_state: int | Draws | None = _setting(None, "seed", int, low=0, high=2**64 - 1)
    verbose: bool = _setting(True, "show progress on a terminal", bool)
    on_epoch: Callable[[dict[str, Any]], Any] | None = None
    """Gets each row of the history as it is made, and stops the stage by returning True."""


FLAGS = tuple(setting for setting in fields(Settings) if setting.metadata)
"""The settings that are plain values, and so are flags of the command."""


def check(settings: Settings) -> None:
    """Raises an error that names the first keyword with a wrong value."""
    if settings.on_epoch is not None and not callable(settings.on_epoch):
        raise TypeError(f"on_epoch must be a function, not {settings.on_epoch!r}")
    for setting in FLAGS:
        name, rule, value = setting.name, setting.metadata, getattr(settings, setting.name)
        if name == "method" and not isinstance(value, str):
            continue
        if "choices" in rule and value not in rule["choices"]:
            raise ValueError(f"{name} must be one of {rule['choices']}, not {value!r}")
        if "low" not in rule or (value is None and setting.default is None):
            continue
        if name == "random_state" and isinstance(value, Draws):
            continue
        number, noun = (Integral, "an integer") if rule["type"] is int else (Real, "a number")
        if isinstance(value, bool) or not isinstance(value, number):
            raise TypeError(f"{name} must be {noun}, not {value!r}")
        low, high = rule["low"], rule.get("high", math.inf)
        if not low <= value <= high:
            raise ValueError(f"{name} must be in [{low}, {high}], not {value}")
