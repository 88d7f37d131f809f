"""What is predicted. Unlike the rest of `tabaug.tables`, this loads torch."""

from tabaug.tables.targets.classes import Classes
from tabaug.tables.targets.outcome import Outcome
from tabaug.tables.targets.quantity import Quantity
from tabaug.tables.targets.several import Targets
from tabaug.tables.targets.target import Target

__all__ = ["Classes", "Outcome", "Quantity", "Target", "Targets"]
