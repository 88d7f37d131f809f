"""The kernels compile for each card, and fit its shared memory. No GPU is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from tests.kernels.compile_for import SHARED_KB

KERNELS = {
    "_adamw",
    "_add_norm",
    "_add_norm_backward",
    "_add_up",
    "_attention",
    "_attention_backward",
    "_corrupt",
    "_embed",
    "_embed_backward",
    "_feature_scores",
    "_gradients",
    "_linear",
    "_linear_backward",
    "_lloyd",
    "_log_sum_exp",
    "_prepare",
    "_random_words",
    "_reglu",
    "_search",
}


def compile_for(card, sizes):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_for.py"), card, sizes]
    cases = json.loads(subprocess.check_output(command, env=environment))
    for case in cases:
        for kernel in case["kernels"]:
            assert kernel["shared"] <= 1024 * SHARED_KB[card], case
            if kernel["kernel"] == "_lloyd" and card in ("sm_80", "sm_86", "sm_90"):
                # Two must fit a multiprocessor, with 1 KB to spare each.
                assert kernel["shared"] <= 49 * 1024 and kernel["threads"] <= 128, case
            assert not kernel["float_atomics"], case  # they would add in a different order each run
    return cases


@pytest.mark.parametrize("card", SHARED_KB)
def test_every_kernel_fits_at_every_methods_defaults(card):
    cases = compile_for(card, "defaults")
    assert {kernel["kernel"] for case in cases for kernel in case["kernels"]} == KERNELS


@pytest.mark.parametrize("card", ["sm_90"])
def test_the_papers_sizes_neither_spill_nor_recompile(card):
    cases = compile_for(card, "papers")
    assert [case for case in cases if any(kernel["spilled"] for kernel in case["kernels"])] == []
    assert [case for case in cases if case["recompiled"]] == []


@pytest.mark.parametrize("card", ["sm_86"])  # the smallest card that gets the large tiles
def test_the_smallest_and_largest_sizes_fit(card):
    for case in compile_for(card, "limits"):
        # Where the batch size decides whether 16 divides a stride, a kernel has two versions.
        assert case["recompiled"] <= len(case["kernels"]), case
