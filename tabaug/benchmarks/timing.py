"""Measures the time and the peak memory of a call."""

import ctypes
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from tabaug.training.hardware import has_fast_bf16

type Call = Callable[[], object]


def read_clock() -> float:
    """Return `time.perf_counter()` once the GPU, if one is in use, has finished its queued work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_call(call: Call, call_count: int = 1) -> float:
    """Return the mean seconds of `call_count` consecutive calls."""
    start = read_clock()
    for _ in range(call_count):
        call()
    return (read_clock() - start) / call_count


def choose_call_count(call: Call, round_seconds: float) -> int:
    """Warm up `call`, and return the number of calls that take about `round_seconds`."""
    call()
    return max(1, int(round_seconds / time_call(call)))


def measure_median_seconds(
    calls: Mapping[str, Call], round_seconds: float = 0.02, round_count: int = 7
) -> dict[str, float]:
    """Return the median seconds of one call, by name.

    The rounds are interleaved, so that a change in the machine's load affects all calls alike.
    """
    counts = {name: choose_call_count(call, round_seconds) for name, call in calls.items()}
    rounds = [
        {name: time_call(call, counts[name]) for name, call in calls.items()}
        for _ in range(round_count)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def read_process_bytes(field: str) -> int:
    """Return a memory field of Linux's /proc/self/status, such as "VmRSS"."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", status)[0])


def measure_peak_bytes(call: Call, device: torch.device) -> int | None:
    """Return how far `call` raises a GPU's allocated memory, or a CPU's resident memory.

    The latter needs Linux with glibc, and is None elsewhere.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - initial_bytes
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise the call reuses freed pages that are resident.
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM to VmRSS.
    initial_bytes = read_process_bytes("VmRSS")
    call()
    return max(0, read_process_bytes("VmHWM") - initial_bytes)


def describe_hardware(device: torch.device) -> str:
    """Return the processor's name and torch's version, without the host name."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    features = torch.backends.cpu.get_cpu_capability() + ", bf16" * has_fast_bf16(device)
    name = torch.cpu.get_capabilities()["cpu_name"]
    return f"{torch.get_num_threads()} threads of {name} ({features}), torch {torch.__version__}"
