import pytest
import torch

from bench.measure import DEVICE, measure_replay_seconds
from tabaug.benchmarks import timing
from tabaug.benchmarks.cases import get_fused_backend
from tabaug.ops.dispatch import load


def pytest_addoption(parser):
    parser.addoption(
        "--profile",
        choices=("quick", "full"),
        default="quick",
        help="quick runs the compiled baselines at one size, and leaves out the largest sizes",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--profile") == "quick":
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info.clear()  # A published result must not contain the host name.
    machine_info["name"] = timing.describe_hardware(DEVICE)


@pytest.fixture
def record(benchmark):
    """Return a function that times a call, and stores its peak memory and `labels` with the result.

    `state_bytes` is memory that the call needs and that was allocated before it, or None if unknown.
    """

    def run(call, *, round_count=7, state_bytes=0, can_capture=False, **labels):
        if benchmark.disabled:  # Under xdist, the run only fills the compilers' caches.
            call()
            return
        call_count = timing.choose_call_count(call, round_seconds=0.02)
        peak_bytes = timing.measure_peak_bytes(call, DEVICE)
        benchmark.group = f"{labels['op']} {labels['rows']} x {labels['columns']}"
        benchmark.extra_info.update(
            labels,
            peak_bytes=None if None in (peak_bytes, state_bytes) else peak_bytes + state_bytes,
        )
        rounds = round_count if call_count > 1 else min(3, round_count)
        benchmark.pedantic(call, rounds=rounds, iterations=call_count)
        if can_capture and DEVICE.type == "cuda":
            benchmark.extra_info["replay_seconds"] = measure_replay_seconds(call)

    load(get_fused_backend(DEVICE))  # Raises in an unbuilt clone, where "auto" is the reference.
    torch.manual_seed(0)
    torch.compiler.reset()
    return run
