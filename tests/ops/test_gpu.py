"""What the interpreter cannot show: graphs, streams, devices, races and huge tensors."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from tabaug import ops

pytestmark = pytest.mark.gpu
randn = partial(torch.randn, device="cuda")


def step(call, x):
    x = x.detach().requires_grad_()
    out = call(x)
    return out.detach(), torch.autograd.grad(out.square().sum(), x) if out.requires_grad else None


def capture(function):
    function()  # compiles the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = function()
    return graph, out


def needs_memory(gib):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gib * 2**30:
        pytest.skip(f"needs {gib} GiB of GPU memory")


@pytest.mark.parametrize("rows", [64, 3000])
def test_a_graph_replays_on_new_data(call, rows):
    x = randn(rows, 6)
    graph, out = capture(lambda: step(call, x))
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close(out, step(call, x), rtol=0, atol=0)


def test_each_replay_draws_a_new_seed():
    x, masks = randn(64, 20), []
    graph, (_, mask) = capture(lambda: ops.augment(x))
    for _ in range(2):
        graph.replay()
        masks.append(mask.clone())
    assert not torch.equal(*masks)


def test_first_call_in_several_threads_leaves_a_valid_kernel():
    x = randn(64, 37)  # No other test compiles this width.
    with ThreadPoolExecutor(4) as threads:
        views = list(threads.map(lambda _: ops.augment(x, seed=0)[0], range(4)))
    gc.collect()
    assert all(torch.equal(view, ops.augment(x, seed=0)[0]) for view in views)


def test_nothing_waits_for_the_host(call):
    x = randn(3000, 6)
    expected = step(call, x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = step(call, x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(found, expected, rtol=0, atol=0)


def on_a_busy_side_stream(function, x):
    """Work launched on any other stream would read `late` before it is written."""
    late, stream = torch.zeros_like(x), torch.cuda.Stream(x.device)
    torch.cuda.synchronize(x.device)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        out = function(late.copy_(x))
    stream.synchronize()
    return out


def test_a_side_stream(call):
    x = randn(64, 6)
    assert_close(step(call, x), on_a_busy_side_stream(partial(step, call), x))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu(call):
    x = randn(64, 6)
    assert_close(step(call, x.to("cuda:1")), step(call, x), check_device=False)


def test_in_place_does_not_race():
    x, attention = randn(100_000, 14), randn(100_000, 2, 15, 15)
    expected = ops.agata(x, attention, mode="shuffle", seed=0)
    assert_close(ops.agata(x, attention, mode="shuffle", seed=0, inplace=True), expected)


@pytest.mark.parametrize("width", [64, 128, 300])
def test_large_losses_are_right_and_repeatable(assert_matches, differentiate, width):
    z, labels = randn(4099, width), torch.randint(10, (10, 4099), device="cuda")
    for op, *inputs in [
        (ops.info_nce, z, randn(4099, width)),
        (ops.tabcontrast_loss, z, randn(10, 10, width), labels),
    ]:
        assert_matches(op, *inputs, temperature=0.01, tolerance=2e-4, backend="triton")
        assert_close(differentiate(op, *inputs), differentiate(op, *inputs), rtol=0, atol=0)


def test_info_nce_never_stores_its_logits():
    a, b = (randn(32_768, 128, requires_grad=True) for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ops.info_nce(a, b).backward()
    assert torch.cuda.max_memory_allocated() - before < 256e6


def test_kmeans_on_a_million_rows_is_right_and_repeatable():
    x, subsets = randn(1_000_000, 40), ops.random_subsets(40, 4, device="cuda")
    run = partial(ops.subset_kmeans, x, subsets, 8, iters=5, seed=0)
    labels, centers = run()
    expected = run(backend="reference")
    assert (labels == expected[0]).float().mean() > 0.999
    assert_close(centers, expected[1], rtol=0, atol=1e-2)
    for _ in range(5):
        assert_close(run(), (labels, centers), rtol=0, atol=0)


def test_the_centres_of_long_spans_do_not_drift():
    """Tensor cores round down as they accumulate."""
    x, subsets = randn(4_000_000, 50) + 100, ops.random_subsets(50, 50, device="cuda")
    labels, centers = ops.subset_kmeans(x, subsets, 2, iters=1)
    assert_close(centers[0, 0], x[labels[0] == 0].double().mean(0).float(), rtol=1e-5, atol=0)


def test_long_sequences_and_the_widest_tables(assert_matches, dtype):
    qkv = randn(4097, 1, 3, 2, 8).to(dtype)
    assert_matches(ops.attention, qkv, dropout=0.1, seed=0, tolerance=1e-4, backend="triton")
    q, k, _ = qkv.permute(2, 1, 3, 0, 4)
    scores = ops.feature_scores_qk(q, k, skip=1)
    assert_close(
        scores, ops.feature_scores_qk(q, k, skip=1, backend="reference"), rtol=1e-3, atol=0
    )
    mask = ops.agata_qk(randn(1, 4096), q, k)[1]
    assert mask.sum() == 1638 and scores[mask].max() <= scores[~mask].min() * (1 + 1e-5)


def test_attention_past_two_billion_elements():
    needs_memory(6)
    attention = torch.rand(33_000, 4, 128, 128, dtype=torch.float16, device="cuda")
    x = randn(33_000, 127)
    found = ops.agata(x, attention, mode="mask")[0][-50:]
    assert torch.equal(found, ops.agata(x[-50:], attention[-50:], mode="mask")[0])


def test_a_table_past_two_billion_elements():
    needs_memory(8)
    x = torch.ones(2**21 + 5, 1024, dtype=torch.int8, device="cuda")
    view, mask = ops.augment(x, ratio=0.5, mode="mask")
    assert torch.equal(view[-9:] == 0, mask[-9:]) and mask[-9:].sum(1).tolist() == [512] * 9


def test_layers_past_two_billion_elements():
    needs_memory(10)
    qkv = randn(16, 240_000, 3, 8, 24, dtype=torch.bfloat16)
    assert torch.equal(ops.attention(qkv)[:, -9:], ops.attention(qkv[:, -9:].contiguous()))
    x = qkv.view(-1, 576)
    assert torch.equal(ops.reglu(x)[-9:], ops.reglu(x[-9:].clone()))


@pytest.mark.parametrize("index", [0, 1])
def test_faiss_runs_on_the_tensors_device_and_stream(index):
    if pytest.importorskip("faiss").get_num_gpus() <= index:
        pytest.skip(f"needs faiss-gpu and {index + 1} GPU(s)")
    x = torch.randn(5000, 12, device=f"cuda:{index}")
    subsets = ops.random_subsets(12, 3, device=x.device)

    def labels(x, backend="faiss"):
        return ops.subset_kmeans(x, subsets, 4, iters=3, seed=0, backend=backend)[0]

    expected = labels(x, "reference")
    for found in labels(x), on_a_busy_side_stream(labels, x), labels(x):
        assert found.device == x.device and (found == expected).float().mean() > 0.99
