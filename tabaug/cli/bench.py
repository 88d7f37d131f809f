"""`tabaug bench`: the ops against plain PyTorch, at the user's sizes."""

import json
from argparse import Namespace

import torch

from tabaug.benchmarks import DEFAULT_SHAPES
from tabaug.benchmarks.cases import Config
from tabaug.benchmarks.runner import Result, check_memory, run_benchmark
from tabaug.benchmarks.timing import describe_hardware
from tabaug.training.hardware import choose_device

ROW_FORMAT = "{:<17}{:>10}{:>9}  {:<9}{:>10}{:>13}{:>9}{:>9}{:>13}  {}"
COLUMN_NAMES = (
    *("op", "rows", "columns", "dtype"),
    *("ms", "baseline ms", "speedup", "MB", "baseline MB", "baseline"),
)


def run(args: Namespace) -> None:
    device, configs = choose_device(args.device), {}
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"--device must be cpu or cuda, which have fused kernels, not {device}")
    for op in args.ops or DEFAULT_SHAPES:
        rows, columns = DEFAULT_SHAPES[op]
        configs[op] = Config(
            rows=args.rows or rows,
            columns=args.columns or columns,
            device=device,
            dtype=getattr(torch, args.dtype),
            members=args.members,
            clusters=args.clusters,
        )
        check_memory(op, configs[op])
    results = (run_benchmark(op, config, args.compile) for op, config in configs.items())
    hardware = describe_hardware(device)
    with torch.cuda.device(device if device.type == "cuda" else -1):
        if args.json:
            records = [result._asdict() for result in results]
            print(json.dumps({"hardware": hardware, "results": records}, indent=2))
            return
        print(f"{hardware}\n\n{ROW_FORMAT.format(*COLUMN_NAMES)}")
        for result in results:
            print(format_result(result), flush=True)
    print("\nTimes are of one call, with the backward pass where the op has one.")
    if not args.compile:
        print("The baselines are eager. --compile also times them under torch.compile.")


def format_result(result: Result) -> str:
    times = (f"{1e3 * seconds:,.3f}" for seconds in (result.seconds, result.baseline_seconds))
    memory = (
        "" if byte_count is None else f"{byte_count / 1e6:,.1f}"
        for byte_count in (result.peak_bytes, result.baseline_peak_bytes)
    )
    sizes = f"{result.rows:,}", f"{result.columns:,}"
    return ROW_FORMAT.format(
        result.op, *sizes, result.dtype, *times, f"{result.speedup:.2f}x", *memory, result.baseline
    )
