"""Compiles the kernels for a GPU that is not there, through their real launchers.

    python compile_for.py sm_90 papers

Prints JSON: for each case, what each kernel needs, and how many more were compiled when the batch
size changed. It runs in a process of its own, because the interpreter cannot be switched off.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import KernelInterface

from tabaug import methods
from tabaug.kernels import backend
from tabaug.kernels.norm import MAX_WIDTH
from tabaug.kernels.scores import MAX_COLUMNS
from tabaug.layout import Layout
from tabaug.nn import BACKBONES, Ensemble, PackedMLP
from tabaug.ops import dispatch
from tabaug.tables.targets import Classes, Targets

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
empty = partial(torch.empty, device="meta")
LAYOUT = Layout(n_numeric=6, cardinalities=(9, 17, 8, 15, 7, 6, 3, 42))  # as of the table adult
# The most that one program may have, on each card.
SHARED_KB = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_90": 227, "sm_120": 99, "gfx942": 64}
SEED = empty((), dtype=torch.int64)


def corrupt(rows, features, scores=None, attention=None, q=None, n_queries=None):
    x = empty(rows, features)
    fill = 0.0 if q is None else x.new_empty(()).expand(features)
    few = q if n_queries is None else q[:, :, :n_queries]
    backend.corrupt(x, x, scores, attention, few, q, 1.0, 1, False, 3, fill, x, True, SEED)


def augment(rows, features, random):
    corrupt(rows, features, scores=None if random else empty(rows, features))


def agata(rows, features, dtype):
    corrupt(rows, features, attention=empty(rows, 8, features + 1, features + 1, dtype=dtype))


def queries(rows, features, width, dtype):
    return empty(features + 1, rows, 3, 8, width, dtype=dtype).permute(2, 1, 3, 0, 4)[0]


def agata_qk(rows, features, width, dtype, n_queries=None):
    corrupt(rows, features, q=queries(rows, features, width, dtype), n_queries=n_queries)


def scores(rows, features, width, dtype):
    q = queries(rows, features, width, dtype)
    backend.feature_scores(empty(rows, 8, features + 1, features + 1, dtype=dtype), 1)
    backend.feature_scores_qk(q, q, 1, 1.0)


def random_words(rows):
    backend.random_words(SEED, 3, rows, 4)


def kmeans(rows, features, n_subsets, n_clusters):
    subsets = SEED.new_empty(n_subsets, -(-features // n_subsets))
    backend.subset_kmeans(empty(rows, features), subsets, SEED.new_empty(n_subsets, n_clusters), 2)


def neighbours(rows, width, k):
    backend.neighbours(empty(rows, width), empty(rows + 64, width), k)


def long_kmeans(rows, *sizes):
    kmeans(10**6 + rows, *sizes)


def info_nce(rows, width):
    backend.info_nce(empty(rows, width), empty(rows, width), 0.7, 0, True)


def tabcontrast(rows, width, n_subsets):
    centers, labels = empty(n_subsets, n_subsets, width), SEED.new_empty(n_subsets, rows)
    backend.tabcontrast_loss(empty(rows, width), centers, labels, 0.7, 1, rows, True)


def attention(rows, tokens, width, dtype, dropout=0.1):
    qkv = empty(tokens, rows, 3, 8, width, dtype=dtype)
    out, lse = backend.attention(qkv, dropout, SEED)
    backend.attention_backward(qkv, out, lse, out, dropout, SEED)


def reglu(rows, width, dtype, dropout=0.1):
    x = empty(rows, 2 * width, dtype=dtype)
    backend.reglu_backward(x, backend.reglu(x, dropout, SEED), dropout, SEED)


def mlp(rows, members, widths, dtype, dropout):
    """With `members`, the last layer reads all the others."""
    sizes = [*pairwise(widths[:-1]), (sum(widths[:-1]) if members else widths[-2], widths[-1])]
    weights = [empty(*members, n_out, n_in) for n_in, n_out in sizes]
    biases = [empty(weight.shape[:-1]) for weight in weights]
    for n_rows in rows, 5000:  # a small and a large batch have a kernel each
        x, out = (empty(n_rows, *members, widths[i], dtype=dtype) for i in (0, -1))
        kept = backend.empty_activations(x, weights)
        backend.mlp(out, kept, x, weights, biases, False, dropout, SEED)
        backend.mlp_backward(x, weights, biases, out, x, weights, kept, out, False, dropout)


def cells(rows, numeric, ties, categorical):
    shapes = (numeric,), (numeric, 8), (numeric, 8), (numeric, 4, 8), (numeric, ties, 4), (99, 8)
    x, weights = empty(rows, 9, numeric + categorical), [empty(9, *shape) for shape in shapes]
    arguments = x, weights, empty(numeric, ties), SEED.new_empty(categorical), SEED.new_empty(1)
    backend.embed_cells(x, *arguments, 0.15, 1e-5)
    backend.embed_cells_backward(weights, x, *arguments, 0.15, 1e-5)


def add_norm(rows, width, dtype):
    x = empty(rows, width, dtype=dtype)
    backend.add_norm_backward(
        backend.add_norm(x, x, empty(width), empty(width))[0], empty(width), x, x
    )


def adamw(rows):
    weights = [empty(size) for size in (14, 256, 65_536) * 15]
    for averages in [], weights:
        scalars = empty(()), empty(()), 0.9, 0.999, 0.01
        backend.adamw(weights, weights, empty(2, 16), *scalars, averages, 0.1)


class Zeroed(TorchFunctionMode):
    """No kernel runs, so torch's own ops must find something harmless in their outputs."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result.zero_() if "empty" in function.__name__ else result


def train(objective, *batch):
    """A step on CPU tensors, in the precision that the card would take."""
    weights = [weight for weight in objective.parameters() if weight.numel()]
    has_bf16 = sys.argv[1] != "sm_75"
    with Zeroed(), patch.object(dispatch, "os", SimpleNamespace(environ={"TRITON_INTERPRET": "1"})):
        with torch.autocast("cpu", BF16, has_bf16):
            loss = objective(*batch)
        torch.autograd.grad(loss, weights, allow_unused=True)


def method(rows, name, sizes):
    kind = methods.BY_NAME[name]
    backbone = BACKBONES[kind.default_backbone](LAYOUT, backend="triton", **sizes)
    train(kind(backbone, backend="triton"), torch.zeros(kind.batch_size, LAYOUT.n_columns))


def default(rows):
    backbone = PackedMLP(LAYOUT, frequencies=[0.3] * 12, ties=[[0.0]] * 6, backend="triton")
    network = Ensemble(backbone, Targets(Classes.fit([0, 1])))
    batch = torch.zeros(rows, 12, LAYOUT.n_columns), torch.zeros(rows, 12, 1), torch.ones(rows, 12)
    train(methods.Guided(network, 0.5, backend="triton"), *batch)


CASES = {
    "defaults": [
        *((method, name, {}) for name in methods.BY_NAME),
        (method, "agata", {"d_model": 192}),
        (default,),
        (random_words,),
        (scores, 14, 8, FP32),
        (neighbours, 16, 11),
        (adamw,),
    ],
    "papers": [
        (random_words,),
        (augment, 14, True),
        (augment, 784, False),
        (agata, 14, FP32),
        (agata, 93, FP32),
        (agata_qk, 14, 24, FP32),
        (agata_qk, 54, 8, BF16),
        (agata_qk, 93, 24, FP32),
        (agata_qk, 14, 24, FP32, 1),
        (agata_qk, 93, 24, BF16, 1),
        (scores, 28, 8, BF16),
        (kmeans, 14, 3, 3),
        (kmeans, 784, 10, 10),
        (kmeans, 190, 5, 5),
        (neighbours, 16, 11),
        (neighbours, 784, 8),
        (info_nce, 96),
        (tabcontrast, 128, 3),
        (tabcontrast, 64, 10),
        (attention, 15, 24, FP32),
        (attention, 33, 8, BF16),
        (attention, 94, 24, BF16),
        (attention, 785, 8, BF16),
        (reglu, 256, BF16),
        (mlp, (), (192, 576, 192), BF16, 0.0),
        (mlp, (9,), (70, 128, 128, 2), BF16, 0.1),
        (cells, 8, 129, 2),
        (add_norm, 192, BF16),
        (adamw,),
    ],
    "limits": [
        (augment, MAX_COLUMNS, True),
        (agata, 1, FP16),
        (agata, MAX_COLUMNS, FP32),
        (agata_qk, 1, 1, FP16),
        (agata_qk, 127, 300, FP32),
        (agata_qk, 784, 24, FP32, 17),
        (agata_qk, MAX_COLUMNS, 300, FP32),
        (kmeans, 1, 1, 1),
        (long_kmeans, 54, 5, 5),
        (long_kmeans, 100, 5, 5),
        (kmeans, 4096, 2, 300),
        (neighbours, 1, 1),
        (neighbours, 4096, 64),
        (info_nce, 1),
        (tabcontrast, 1000, 40),
        (attention, 1, 1, FP16, 0.0),
        (attention, 4097, 300, FP32),
        (attention, 4097, 300, BF16),
        (reglu, 1, FP32, 0.0),
        (mlp, (), (1, 1), FP32, 0.0),
        (mlp, (1,), (1, 1, 1), FP32, 0.1),
        (cells, 1, 0, 1),
        (add_norm, 1, FP16),
        (add_norm, MAX_WIDTH, FP32),
    ],
}


class AbsentGpu:
    def __init__(self, card):
        is_amd = card.startswith("gfx")
        self.target = GPUTarget("hip", card, 64) if is_amd else GPUTarget("cuda", int(card[3:]), 32)
        self.card, self.utils = card, self

    def get_device_properties(self, device):
        return {"max_shared_mem": 1024 * SHARED_KB[self.card]}

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def needs(kernel):
    found = {"kernel": kernel.name, "shared": kernel.metadata.shared}
    if "amdgcn" in kernel.asm:
        return found | {
            "float_atomics": bool(re.search(r"atomic_(pk_)?add_b?f", kernel.asm["amdgcn"]))
        }
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.check_output(command, text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return found | {
        "registers": registers,
        "spilled": stack,
        "threads": 32 * kernel.metadata.num_warps,
        "float_atomics": bool(re.search(r"\b(atom|red)\.\S*f(16|32|64)", kernel.asm["ptx"])),
    }


def report(function, *sizes):
    compiled = {}

    def compile_only(kernel, grid, *args, **options):
        result = kernel.run(*args, grid=grid, warmup=True, **options)
        compiled[result.hash] = result

    KernelInterface.__getitem__ = lambda kernel, grid: partial(compile_only, kernel, grid)
    function(256, *sizes)
    kernels = [needs(kernel) for kernel in compiled.values()]
    for rows in () if function in (method, default) else (1, 17, 257, 4096, 100_003):
        function(rows, *sizes)
    case = f"{function.__name__}{sizes}"
    return {"case": case, "kernels": kernels, "recompiled": len(compiled) - len(kernels)}


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu(sys.argv[1]))
    json.dump([report(*case) for case in CASES[sys.argv[2]]], sys.stdout)
