"""Each op beside plain PyTorch, eager and compiled, and beside the hardware's limit."""

from functools import partial

import pytest
import torch

from bench.measure import DEVICE, HAS_BF16, measure_peak_flops, measure_seconds
from tabaug.benchmarks import DEFAULT_SHAPES, baselines
from tabaug.benchmarks.cases import BUILDERS, Config, get_fused_backend
from tabaug.benchmarks.timing import read_clock

pytestmark = pytest.mark.benchmark(timer=read_clock)

# Each (rows, columns) differs from the op's default shape in one of the two.
OTHER_SHAPES = {
    "agata": [(2048, 28), (16384, 28), (256, 14), (256, 93)],
    "agata_qk": [(1024, 28), (4096, 28), (256, 14), (256, 93)],
    "subset_kmeans": [(4096, 54), (65536, 54), (1_000_000, 54), (256, 14), (256, 784)],
    "info_nce": [(1024, 64), (4096, 64), (256, 32), (256, 256)],
    "tabcontrast_loss": [(1024, 64), (4096, 64), (256, 32), (256, 256)],
    "neighbours": [(16384, 16), (4096, 256)],
    "mlp": [(1024, 64), (256, 150)],
    "embed_cells": [(1024, 28), (256, 64)],
    "adamw": [(512, 128), (128, 1024)],
}
if DEVICE.type == "cuda":  # Launches bound the shapes above.
    OTHER_SHAPES["agata_qk"].append((65536, 28))
    OTHER_SHAPES["info_nce"].append((16384, 64))
    OTHER_SHAPES["tabcontrast_loss"].append((16384, 64))
OTHER_SIZES = {"mlp": [{"members": 4}, {"members": 64}], "subset_kmeans": [{"clusters": 96}]}
EXTRA_IMPLEMENTATIONS = {
    "subset_kmeans": ["faiss.Kmeans", "backend=faiss", "backend=reference"],
    "neighbours": ["backend=faiss"],
}


def generate_parameters():
    for op, default_shape in DEFAULT_SHAPES.items():
        # Fits run `mlp` under bf16 autocast where the hardware has it.
        dtype = torch.bfloat16 if op == "mlp" and HAS_BF16 else torch.float32
        configs = [Config(*shape, DEVICE, dtype) for shape in (default_shape, *OTHER_SHAPES[op])]
        configs += [
            Config(*default_shape, DEVICE, dtype, **size) for size in OTHER_SIZES.get(op, [])
        ]
        names = [
            "tabaug",
            "eager",
            *["compiled"] * (op != "adamw"),
            *EXTRA_IMPLEMENTATIONS.get(op, []),
        ]
        for config in configs:
            for name in names:
                is_slow = config.rows > 50_000 or (name == "compiled" and config != configs[0])
                identifier = f"{op}-{config.rows}-{config.columns}{describe_sizes(config)}-{name}"
                yield pytest.param(
                    op, config, name, marks=[pytest.mark.full] * is_slow, id=identifier
                )


def describe_sizes(config):
    """Return the sizes other than rows and columns that differ from their defaults."""
    names = (
        name for name in ("members", "clusters") if getattr(config, name) != getattr(Config, name)
    )
    return "".join(f", {getattr(config, name)} {name}" for name in names)


def select_implementation(name, case):
    if "faiss" in name:
        faiss = pytest.importorskip("faiss")
        if DEVICE.type == "cuda" and not faiss.get_num_gpus():
            pytest.skip("needs faiss-gpu")
    if name == "tabaug":
        return partial(case.fused, backend=get_fused_backend(DEVICE))
    if name.startswith("backend="):
        return partial(case.fused, backend=name.removeprefix("backend="))
    if name == "compiled":
        return torch.compile(case.baseline, dynamic=False)
    return baselines.faiss_kmeans if name == "faiss.Kmeans" else case.baseline


def measure_limit_seconds(case):
    """Return the longer of a bare read of the largest input, and the products at the peak rate."""
    if case.autocast_dtype != torch.float32:
        flops = measure_peak_flops(case.autocast_dtype)
    elif DEVICE.type == "cuda":  # Its fastest product of about fp32's precision is three in fp16.
        flops = measure_peak_flops(torch.float16) / 3
    else:
        flops = measure_peak_flops(torch.float32)
    return max(measure_seconds(max(case.inputs, key=torch.numel).detach().sum), case.flops / flops)


@pytest.mark.parametrize("op, config, name", list(generate_parameters()))
def test_op(record, op, config, name):
    case = BUILDERS[op](config)
    record(
        case.bind_inputs(select_implementation(name, case)),
        can_capture="faiss" not in name,
        op=op,
        rows=config.rows,
        columns=config.columns,
        sizes=describe_sizes(config).removeprefix(", "),
        implementation=name,
        limit=measure_limit_seconds(case) if name == "tabaug" else None,
    )
