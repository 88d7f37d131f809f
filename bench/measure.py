"""The device that the benchmarks run on, and its limits."""

from functools import cache, partial

import torch

from tabaug.benchmarks.timing import Call, measure_median_seconds
from tabaug.training.hardware import choose_device, has_fast_bf16

DEVICE = choose_device("auto")
HAS_BF16 = has_fast_bf16(DEVICE)
CALLS_PER_GRAPH = 8
randn = partial(torch.randn, device=DEVICE)


def measure_seconds(call: Call, round_seconds: float = 0.02, round_count: int = 3) -> float:
    """Return the median seconds of one call."""
    return measure_median_seconds({"call": call}, round_seconds, round_count)["call"]


def measure_replay_seconds(call: Call) -> float:
    """Return the seconds of one call inside a CUDA graph, which excludes the host's overhead."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            call()
    return measure_seconds(graph.replay, round_seconds=0.005) / CALLS_PER_GRAPH


@cache
def measure_peak_flops(dtype: torch.dtype) -> float:
    """The best rate of a large product. On AMD CPUs oneDNN's is twice that of torch's default."""
    n = 8192 if DEVICE.type == "cuda" else 1536
    a, b = randn(2, n, n, dtype=dtype)
    products = [lambda: a @ b]
    if DEVICE.type == "cpu" and torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))
    return 2 * n**3 / min(measure_seconds(product, round_count=7) for product in products)
