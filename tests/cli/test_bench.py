import json

import pytest
import torch

from tabaug.benchmarks import DEFAULT_SHAPES, cases
from tabaug.ops import dispatch
from tests.cli.running import run, succeed


def test_json_has_a_result_for_every_op_at_the_requested_size():
    output = json.loads(succeed("bench --rows 9 --columns 3 --members 2 --dtype float16 --json")[0])
    results = {result["op"]: result for result in output["results"]}
    assert list(results) == list(DEFAULT_SHAPES) and torch.__version__ in output["hardware"]
    assert (results["agata"]["dtype"], results["mlp"]["dtype"]) == ("float16", "float32")
    for result in results.values():
        assert (result["rows"], result["columns"]) == (9, 3)
        assert result["speedup"] == pytest.approx(result["baseline_seconds"] / result["seconds"])


def test_table_lists_only_the_named_ops():
    lines = succeed("bench info_nce --rows 1200 --columns 2")[0].splitlines()
    assert lines[3].split()[:4] == ["info_nce", "1,200", "2", "float32"] and not lines[4]


def test_size_that_cannot_fit_in_memory_is_rejected():
    status, _, stderr = run("bench info_nce --rows 10000000")
    assert status == 2 and "10,000,000 rows" in stderr and "--rows" in stderr


def test_missing_kernels_are_an_error_instead_of_timing_the_reference(monkeypatch):
    monkeypatch.setitem(dispatch._MODULES, "native", "tabaug.backends.not_built")
    dispatch.load.cache_clear()
    status, _, stderr = run("bench agata --device cpu")
    assert status == 2 and "backend='native' is not available" in stderr


@pytest.mark.parametrize("op", [op for op in DEFAULT_SHAPES if not op.startswith("agata")])
def test_baseline_computes_the_same_result_as_the_op(op):
    """AGATa's baselines draw other donors, so their outputs cannot be compared."""
    torch.manual_seed(0)
    case = cases.BUILDERS[op](cases.Config(40, 12, torch.device("cpu"), members=2))
    actual = case.bind_inputs(lambda *inputs: case.fused(*inputs, backend="native"))()
    expected = case.bind_inputs(case.baseline)()
    if op == "neighbours":  # The baseline's distances are not squared.
        actual, expected = actual[1], expected[1]
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
