"""A whole `fit()`, set-up included, beside the warmed-up steps of a plain loop. Times are per step."""

import pytest
import torch

from bench import plain_models
from bench.measure import DEVICE, HAS_BF16, measure_peak_flops, randn
from tabaug import TabAugEncoder
from tabaug.benchmarks.timing import read_clock

SUBSETS, BATCHES = 5, 8 if DEVICE.type == "cuda" else 2
# (batch size, columns). The first is the base, and the others change one of the two.
SIZES = {
    "agata": [(256, 14), (1024, 14), (256, 93), (4, 784)],
    "tabcontrast": [(256, 14), (2048, 14), (256, 93), (256, 784)],
}
WIDTHS = {"agata": 64, "tabcontrast": 256}


def generate_parameters():
    fastest_dtype = "bf16" if HAS_BF16 else "fp32"
    names = ["tabaug", "eager fp32", f"eager {fastest_dtype}", f"compiled {fastest_dtype}"]
    for method, sizes in SIZES.items():
        for size in sizes:
            for name in dict.fromkeys(names):
                is_compiled = "compiled" in name
                if (method, size[1]) == ("agata", 784) and is_compiled:
                    continue  # That size measures memory.
                is_slow = size not in (sizes[0], (256, 93)) or (is_compiled and size != sizes[0])
                epochs = count_epochs(method, *size, name)
                timer = pytest.mark.benchmark(timer=make_step_timer(BATCHES * epochs))
                marks = [timer, *[pytest.mark.full] * is_slow]
                yield pytest.param(method, *size, epochs, name, marks=marks)


def make_step_timer(step_count):
    """Return a clock by which a call of `step_count` steps takes the time of one step."""
    return lambda: read_clock() / step_count


def count_step_flops(method, rows, columns):
    """Of the dense layers alone, forward and backward, after the exact savings."""
    width = WIDTHS[method]
    if method == "tabcontrast":
        return (rows + SUBSETS**2) * width * (4 * columns + 6 * 4.5 * width)
    return 2 * rows * (columns + 1) * width**2 * 6 * 13


def count_epochs(method, rows, columns, name):
    """Enough for a `fit` of about a second. A loop without set-up needs fewer."""
    if DEVICE.type == "cuda":
        return 4 if name != "tabaug" else (600 if method == "agata" else 2000) // BATCHES
    cost = rows * (14 * columns * (1 + columns / 100) if method == "agata" else 10 + columns / 60)
    epochs = int(max(8, 2e6 // cost)) // BATCHES
    return epochs if name == "tabaug" else max(1, epochs // 4)


@pytest.mark.parametrize("method, rows, columns, epochs, name", list(generate_parameters()))
def test_fit(record, method, rows, columns, epochs, name):
    table, width, limit, state_bytes = randn(BATCHES * rows, columns), WIDTHS[method], None, 0
    if name == "tabaug":
        options = {"d_model": width, "verbose": False}
        if method == "tabcontrast":
            options |= {"n_subsets": SUBSETS, "n_clusters": SUBSETS}
        encoder = TabAugEncoder(method=method, batch_size=rows, pretrain_epochs=epochs, **options)
        array, dtype = table.cpu().numpy(), torch.bfloat16 if HAS_BF16 else torch.float32
        limit = count_step_flops(method, rows, columns) / measure_peak_flops(dtype)

        def call():
            encoder.fit(array)
    else:
        if method == "agata":
            model = plain_models.Agata(columns, width)
        else:
            model = plain_models.TabContrast(columns, width, SUBSETS)
        # fit() allocates its weights and AdamW's moments in the call, and so they count here too.
        state_bytes = 12 * sum(weight.numel() for weight in model.parameters())
        if "compiled" in name and DEVICE.type == "cuda":
            state_bytes = None  # Its CUDA graphs allocate their memory before the call.
        train = plain_models.trainer(model, table, rows, "bf16" in name, "compiled" in name)

        def call():
            train(epochs)

    labels = {"op": f"fit {method}", "rows": rows, "columns": columns, "sizes": ""}
    record(call, round_count=3, state_bytes=state_bytes, implementation=name, limit=limit, **labels)
