"""What a run that began in format 2 or earlier needs to resume.

Its fingerprint and its weights depend on the rows that it took as labeled, and on their groups.
"""

from typing import Any

import numpy as np
import pandas as pd

from tabaug.estimators.labels import Labels, target_columns
from tabaug.files import PathLike
from tabaug.messages import warn
from tabaug.tables.targets import Quantity, Targets
from tabaug.tables.targets.quantity import find_sign_bounds
from tabaug.training.checkpoint import first_format
from tabaug.training.examples import Examples
from tabaug.training.relations import Relations
from tabaug.training.units import copies_in, joined


def is_legacy_run(checkpoint_dir: PathLike | None) -> bool:
    return first_format(checkpoint_dir) < 3


def read_labels(y: Any, missing_labels: Any) -> Labels:
    """Reads `y` without regard to the weights, or to the names of a polars or Arrow table."""
    if hasattr(y, "__arrow_c_stream__") and not isinstance(y, pd.DataFrame):
        y = np.asarray(y) if np.ndim(y) == 2 else y
    return drop_incomplete_rows(target_columns(y, missing_labels))


def restore_bounds(targets: Targets, labels: Labels) -> None:
    """Counts outliers toward a quantity's sign, which decides whether its outputs are logarithms."""
    for target, y in zip(targets, labels.columns.values(), strict=True):
        if isinstance(target, Quantity):
            target.bounds = find_sign_bounds(target.truths(y))


def merge_groups(labeled: Examples, group_ids: np.ndarray | None) -> np.ndarray | None:
    """The groups as the fingerprint has them."""
    return None if group_ids is None else joined(group_ids, _find_copies(labeled))


def warn_if_split_differs(labeled: Examples, relations: Relations, checkpoint_dir: object) -> None:
    """Its members trained on the old split, which may overlap the new holdout."""
    has_other_copies = not np.array_equal(relations.copies, _find_copies(labeled))
    has_other_times = relations.times is not None and relations.is_mostly_duplicates
    if has_other_copies or has_other_times or relations.is_grouped:
        warn(
            f"checkpoint_dir {checkpoint_dir} is from an older tabaug, which split groups and identical "
            "rows differently. If it had begun fine-tuning, the validation score may be too good."
        )


def _find_copies(labeled: Examples) -> np.ndarray:
    return copies_in(labeled.x.numpy(), labeled.y.numpy())


def drop_incomplete_rows(labels: Labels) -> Labels:
    """Treats a row that lacks any target as unlabeled."""
    is_complete, has_label = labels.is_present.all(1), labels.has_label.copy()
    has_label[labels.has_label] = is_complete
    pairs = zip(labels.columns.items(), labels.is_present.T, strict=True)
    columns = {name: values[is_complete[is_present]] for (name, values), is_present in pairs}
    return Labels(columns, has_label, labels.is_present[is_complete])
