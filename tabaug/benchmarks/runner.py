"""Times an op against its baselines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from tabaug.benchmarks import cases
from tabaug.benchmarks.timing import measure_median_seconds, measure_peak_bytes
from tabaug.ops.dispatch import load
from tabaug.training.hardware import get_total_memory

BYTES_PER_VALUE = 16  # A baseline holds about four fp32 copies of its largest tensor.


class Result(NamedTuple):
    """The time and peak memory of one call of an op, and of its fastest baseline."""

    op: str
    rows: int
    columns: int
    dtype: str
    seconds: float
    baseline: str
    baseline_seconds: float
    speedup: float
    peak_bytes: int | None
    baseline_peak_bytes: int | None


def check_memory(op: str, config: cases.Config) -> None:
    """Raise ValueError if the baseline's largest tensor cannot fit in the device's memory."""
    rows, columns = config.rows, config.columns
    if op.startswith("agata"):
        row_size = cases.HEAD_COUNT * (columns + 1) * max(columns + 1, cases.HEAD_WIDTH)
    elif op == "subset_kmeans":
        row_size = columns + cases.SUBSET_COUNT * config.clusters
    elif op in ("mlp", "embed_cells", "adamw"):
        row_size = config.members * max(cases.COSINE_COUNT * columns, cases.HIDDEN_WIDTH)
    else:
        row_size = max(rows, columns)
    required_bytes, device_bytes = (
        BYTES_PER_VALUE * rows * row_size,
        get_total_memory(config.device),
    )
    if required_bytes > device_bytes:
        raise ValueError(
            f"the baseline of {op} needs about {required_bytes / 1e9:,.0f} GB at {rows:,} rows and "
            f"{columns:,} columns, and {config.device} has {device_bytes / 1e9:,.0f} GB: "
            "lower --rows or --columns"
        )


def run_benchmark(op: str, config: cases.Config, use_compile: bool = False) -> Result:
    """Time `op` against its eager baseline, and with `use_compile` also its compiled one.

    An op with no kernel for `config.dtype` runs in fp32, and the result's `dtype` says so.

    Raises:
        ValueError: the fused back end is unavailable on `config.device`.
    """
    if not cases.supports_dtype(op, config):
        config = replace(config, dtype=torch.float32)
    backend = cases.get_fused_backend(config.device)
    load(backend)
    case = cases.BUILDERS[op](config)
    functions: dict[str, Callable[..., Any]] = {
        "tabaug": partial(case.fused, backend=backend),
        "eager": case.baseline,
    }
    if use_compile and op != "adamw":  # Its baseline is already one fused kernel.
        functions["compiled"] = torch.compile(case.baseline, dynamic=False)
    calls = {name: case.bind_inputs(function) for name, function in functions.items()}
    times = measure_median_seconds(calls)
    seconds, baseline = times.pop("tabaug"), min(times, key=times.__getitem__)
    return Result(
        op=op,
        rows=config.rows,
        columns=config.columns,
        dtype=str(config.dtype).removeprefix("torch."),
        seconds=seconds,
        baseline=baseline,
        baseline_seconds=times[baseline],
        speedup=times[baseline] / seconds,
        peak_bytes=measure_peak_bytes(calls["tabaug"], config.device),
        baseline_peak_bytes=measure_peak_bytes(calls[baseline], config.device),
    )
