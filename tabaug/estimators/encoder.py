"""Pretraining alone."""

from collections.abc import Callable
from os import PathLike
from time import monotonic
from typing import Any, Self
from zlib import crc32

import numpy as np
import torch

from tabaug import distributed, guest, recipes
from tabaug.estimators import legacy, sources
from tabaug.estimators.base import TabAugModel
from tabaug.estimators.limits import check_memory
from tabaug.io.stream import StreamedTable
from tabaug.settings import check
from tabaug.tables import Schema, Table
from tabaug.tables.infrequent import drop_infrequent_categories
from tabaug.training.batches import Batches, TensorBatches
from tabaug.training.streaming import count_stream_categories, streamed_batches, with_all_categories


class TabAugEncoder(TabAugModel):
    """Learns embeddings of rows without labels. See `TabAugModel` for keywords and attributes.

    >>> X = torch.rand(100, 5).numpy()
    >>> TabAugEncoder(method="scarf", d_model=16, pretrain_epochs=2).fit(X).transform(X).shape
    (100, 16)
    """

    @guest.visit()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Pretrains on the rows of `X`. `y` is not used.

        `X` is a DataFrame, an array, or the path of a Parquet file or folder, which is streamed.
        Inside `tabaug.distributed.launched()` the ranks share the work, and all get the encoder.
        """
        started = monotonic()
        check(self)
        if self.method is None:
            raise ValueError("method=None means no pretraining, which is all that an encoder does")
        if not isinstance(X, str | PathLike | StreamedTable):
            return self._fit_in_memory(Table.of(X), started)
        sample, stream = distributed.on_first(lambda: sources.sampled(X))
        if stream is None:
            return self._fit_in_memory(sample, started)

        schema = distributed.on_first(lambda: self._infer_schema(sample))
        counts = count_stream_categories(schema, stream)
        schema = with_all_categories(schema, counts)
        if not distributed.on_first(lambda: legacy.is_legacy_run(self.checkpoint_dir)):
            schema = drop_infrequent_categories(schema, [sample], stream_counts=counts)
        with streamed_batches(stream, schema) as batches_of:
            given = sample, np.array(stream.sizes)
            return self._pretrain(schema, stream.n_rows, batches_of, started, *given)

    def _fit_in_memory(self, table: Table, started: float) -> Self:
        schema = distributed.on_first(lambda: self._fit_schema(table))
        x = torch.from_numpy(schema.transform(table))
        if distributed.n_ranks > 1 and len(set(distributed.from_all(crc32(x.numpy().data)))) > 1:
            raise ValueError("the ranks have different rows: give each the same, whole table")

        def batches_of(size: int, device: torch.device) -> TensorBatches:
            return TensorBatches(x.to(device), batch_size=size)

        return self._pretrain(schema, len(x), batches_of, started, table)

    def _pretrain(
        self,
        schema: Schema,
        n_rows: int,
        batches_of: Callable[[int, torch.device], Batches],
        started: float,
        *given: Table | np.ndarray,
    ) -> Self:
        recipe = recipes.choose(self)
        plan = self._plan(recipe, recipes.Rows(n_rows, n_ranks=distributed.n_ranks), schema)
        run = self._start(started, plan, *given)
        check_memory(plan, schema.layout, n_rows, run.device, finetunes=False)
        backbone = recipe.pretrain(
            run, plan, schema.layout, lambda size: batches_of(size, run.device)
        )
        self._keep(run, recipe, plan, schema, backbone)
        return self
