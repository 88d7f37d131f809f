"""The `encoder=` keyword: a fitted model to start from, which is never changed."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from tabaug.estimators.base import TabAugModel, load
from tabaug.messages import TableError, listing
from tabaug.nn import Backbone, build
from tabaug.tables import Table
from tabaug.tables.kinds import chosen_kinds
from tabaug.tables.kinds.ignored import EMPTY
from tabaug.training.hardware import kernels_for


def open_encoder(model: Any, table: Table) -> TabAugModel:
    """`model.encoder`, fitted, if it reads all of `table`, and as `model`'s keywords ask."""
    source = model.encoder
    encoder = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(encoder, TabAugModel):
        raise TypeError(f"encoder must be a fitted tabaug model or its file, not {encoder!r}")
    check_is_fitted(
        encoder,
        msg="encoder is a %(name)s that is not fitted. A parameter search clones the "
        "estimators in its grid, so list the paths of saved encoders there.",
    )
    schema = encoder.schema_
    known = {column.name for column in schema.columns}
    if table.named and schema.named and (unknown := [n for n in table.names if n not in known]):
        raise TableError(
            f"The encoder was pretrained without the column {listing(unknown)}.",
            python="Drop it from X, or pretrain with it.",
            command="Leave it out with --drop, or pretrain with it.",
        )
    names = [column.name for column in schema.columns]
    chosen = chosen_kinds(names, categorical=model.categorical, numeric=model.numeric)
    for column in schema.columns:
        kind = (table.reading.kinds | chosen).get(column.name, column.kind)
        if kind != column.kind and column.describe() != EMPTY:
            raise TableError(
                f"The encoder does not read column {column.name!r} as {kind}, and it settles how "
                "columns are read. Name the column when you pretrain."
            )
    return encoder


def copy_backbone(encoder: TabAugModel, backend: str) -> Backbone:
    backbone = build.backbone_of(build.portable_copy(encoder.network_, encoder.targets_))
    build.use_backend(backbone, kernels_for(backend))
    return backbone
