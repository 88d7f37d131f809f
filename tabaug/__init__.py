"""Contrastive pretraining on tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabaug import methods, nn, ops
    from tabaug.estimators import TabAugClassifier, TabAugEncoder, TabAugRegressor, load

__version__ = "0.2.0"
__all__ = ["TabAugClassifier", "TabAugEncoder", "TabAugRegressor", "load", "methods", "nn", "ops"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `tabaug --help` loads no torch and the ops no pandas."""
    if name in ("methods", "nn", "ops"):
        return import_module(f"tabaug.{name}")
    if name in __all__:
        return getattr(import_module("tabaug.estimators"), name)
    raise AttributeError(f"module 'tabaug' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
