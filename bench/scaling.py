"""Streamed against in-memory pretraining, and one rank against two. Prints a Markdown table.

    python bench/scaling.py [--rows 1000000]

Each run is a fresh process that pretrains for one epoch on the CPU. Its time includes reading and
encoding the file, but not starting Python.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

N_NUMERIC, N_CATEGORICAL, N_CLASSES = 16, 4, 10
GROUP_ROWS = 1_000_000
JOINED_BATCH = 1024
MODEL = {"method": "scarf", "d_model": 64, "n_layers": 2, "pretrain_epochs": 1, "device": "cpu"}


def write_table(path: Path, n_rows: int) -> None:
    """Rows sorted by a hidden class, in row groups about as large as PyArrow's default."""
    rng = np.random.default_rng(0)
    words = pa.array([f"word {i}" for i in range(N_CLASSES + 2)])
    numbers, categories = [f"x{j}" for j in range(N_NUMERIC)], [*"abcd"[:N_CATEGORICAL]]
    schema = pa.schema(dict.fromkeys(numbers, "float32") | dict.fromkeys(categories, "string"))
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, n_rows, GROUP_ROWS):
            classes = np.arange(start, min(n_rows, start + GROUP_ROWS)) * N_CLASSES // n_rows
            n = len(classes)
            columns = [(rng.normal(size=n) + classes).astype(np.float32) for _ in numbers]
            columns += [words.take(classes + rng.integers(3, size=n)) for _ in categories]
            writer.write_table(pa.table(columns, schema=schema))


def pretrain(path: str, source: str) -> None:
    """One run. The first rank prints its seconds, and the largest peak memory of a rank in MiB."""
    import pandas as pd

    from tabaug import TabAugEncoder, distributed

    with distributed.launched():
        batch_size = JOINED_BATCH // distributed.n_ranks
        encoder = TabAugEncoder(batch_size=batch_size, random_state=0, verbose=False, **MODEL)
        start = perf_counter()
        encoder.fit(path if source == "streamed" else pd.read_parquet(path))
        seconds = perf_counter() - start
        unit = 2**20 if sys.platform == "darwin" else 2**10
        peaks = distributed.from_all(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
        if distributed.rank == 0:
            print(json.dumps([seconds, max(peaks)]))


def measure(path: Path, source: str, n_ranks: int) -> list[float]:
    torchrun = f"-m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node {n_ranks}"
    launcher = torchrun.split() if n_ranks > 1 else []
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, *launcher, __file__, "--pretrain", str(path), source]
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller table")
    parser.add_argument("--pretrain", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.pretrain:
        pretrain(*args.pretrain)
        return

    print("| Rows | Source | Ranks | Seconds | Rows/s | Against in memory | Peak MiB a rank |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        for n_rows in args.rows, 10 * args.rows:
            write_table(path, n_rows)
            times = []
            for source, n_ranks in ("in memory", 1), ("streamed", 1), ("streamed", 2):
                seconds, peak = measure(path, source, n_ranks)
                times.append(seconds)
                print(
                    f"| {n_rows:,} | {source} | {n_ranks} | {seconds:.1f} | {n_rows / seconds:,.0f} "
                    f"| {times[0] / seconds:.0%} | {peak:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
