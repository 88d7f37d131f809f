"""The scikit-learn estimators, and their files."""

from tabaug.estimators.base import TabAugModel, load
from tabaug.estimators.classifier import TabAugClassifier
from tabaug.estimators.encoder import TabAugEncoder
from tabaug.estimators.regressor import TabAugRegressor

__all__ = ["TabAugClassifier", "TabAugEncoder", "TabAugModel", "TabAugRegressor", "load"]
