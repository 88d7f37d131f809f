"""From Arrow's batches to DataFrames of a useful size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import pandas as pd
import pyarrow as pa

from tabaug.tables.arrow import as_frame

CHUNK_BYTES = 32 << 20


def frames(batches: Iterable[pa.Table], size: float) -> Iterator[pd.DataFrame]:
    """The rows, at most `size` and CHUNK_BYTES at a time unless one batch has more.

    An infinite `size` gives one frame.
    """
    max_bytes = CHUNK_BYTES if math.isfinite(size) else math.inf
    held: list[pa.Table] = []
    row_count = byte_count = 0
    for batch in batches:
        row_count += len(batch)
        byte_count += (batch_bytes := batch.get_total_buffer_size())
        if held and (row_count > size or byte_count > max_bytes):
            yield as_frame(pa.concat_tables(held))
            held, row_count, byte_count = [], len(batch), batch_bytes
        held.append(batch)
    if held:
        yield as_frame(pa.concat_tables(held))
