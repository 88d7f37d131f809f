"""What each rank runs for test_distributed.py: `python rank.py JOB FOLDER [ARGUMENTS]`."""

import os
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

import tabaug
from tabaug import distributed, methods, ops
from tabaug.cli import main
from tabaug.io import read, stream
from tabaug.layout import Layout
from tabaug.nn import MLP, Transformer
from tabaug.settings import METHODS
from tabaug.tables import Schema
from tabaug.training import checkpoint, run, step, streaming

SMALL = {"d_model": 8, "n_layers": 1, "n_heads": 2, "batch_size": 50, "pretrain_epochs": 1}
LAYOUT = Layout(n_numeric=4, cardinalities=(3, 60))  # the second has learned embeddings
OBJECTIVES = {
    # Masking by attention draws nothing, so a row's view is the same on any rank.
    "agata": lambda: methods.Agata(Transformer(LAYOUT, d_model=16, dropout=0), mode="mask"),
    "scarf": lambda: methods.Scarf(MLP(LAYOUT, d_model=16), ratio=0),
    "rows": lambda: methods.TabContrast(MLP(LAYOUT, d_model=16)),
    "embeddings": lambda: methods.TabContrast(MLP(LAYOUT, d_model=16), centers="embeddings"),
}


def loss_and_gradients(name, device="cpu"):
    torch.manual_seed(0)
    x = torch.cat([torch.randn(24, 4), torch.randint(3, (24, 1)), torch.randint(60, (24, 1))], 1)
    objective = OBJECTIVES[name]().to(device)
    weights = [weight for weight in objective.parameters() if weight.numel()]
    torch.manual_seed(distributed.rank)
    loss = objective(distributed.own_rows(x.to(device)))
    gradients = torch.cat([g.flatten() for g in step.gradients_of(loss, weights)])
    return distributed.mean(loss.detach().clone()), gradients


def watched_fit(X, **keywords):
    """Fits an encoder, and says what this rank saw on the way."""
    with (
        patch.object(run, "train_step", wraps=run.train_step) as steps,
        patch.object(ops, "augment", wraps=ops.augment) as augment,
    ):
        masks = []
        augment.side_effect = lambda *a, **k: (
            masks.append(ops.corrupt.augment(*a, **k)) or masks[-1]
        )
        encoder = tabaug.TabAugEncoder(**SMALL | {"method": "scarf"} | keywords).fit(X)
    return {
        "batches": [call.args[-1][0] for call in steps.call_args_list],
        "masks": [mask for _, mask in masks],
        "weights": torch.nn.utils.parameters_to_vector(encoder.network_.parameters()).detach(),
        "rows": encoder.history_["rows"].tolist(),
        "layout": repr(encoder.schema_.layout),
    }


def refusal(work):
    try:
        work()
    except ValueError as error:
        return str(error)


def everything(folder, *arguments):
    """Starting a rank takes seconds, so one launch does all that ends well."""
    found = {"alone": {name: loss_and_gradients(name) for name in OBJECTIVES}}
    table = pd.read_parquet(folder / "uneven")
    with distributed.launched():
        rank = distributed.rank
        found["together"] = {name: loss_and_gradients(name) for name in OBJECTIVES}
        found["uneven"] = watched_fit(folder / "uneven")
        found["one group"] = watched_fit(folder / "one.parquet")
        found["memory"] = watched_fit(table)
        found["late"] = watched_fit(table, pretrain_epochs=10**6, max_time=0.2 + 1000 * rank)
        for method in filter(None, METHODS):
            found[f"method {method}"] = watched_fit(folder / "uneven", method=method)
        found["other rows"] = refusal(lambda: watched_fit(table[rank::2]))
        found["no file"] = refusal(lambda: watched_fit(folder / "absent.parquet"))
        watched_fit(table, checkpoint_dir=folder / f"checkpoints {rank}")
        assert main(arguments) == 0
        read.CHUNK_CELLS = 16 * 70
        embed = ["embed", folder / "unbroken.tabaug", folder / "uneven", "--keep", "a"]
        with patch.object(Schema, "transform", autospec=True, side_effect=Schema.transform) as spy:
            distributed.from_all(None)  # The first rank has now saved the encoder.
            assert main([*map(str, embed), "--out", str(folder / f"out {rank}.parquet")]) == 0
        found["embedded"] = sum(len(call.args[1]) for call in spy.call_args_list)
    if rank == 0:
        alone = {"checkpoint_dir": folder / "checkpoints 0"}
        found["fewer ranks"] = refusal(lambda: watched_fit(table, **alone))
    torch.save(found, folder / f"{rank}.pt")


def on_gpus(folder, backend):
    """NCCL wants a GPU for each rank. Under gloo they share the first."""
    device = f"cuda:{os.environ['RANK']}" if backend == "nccl" else "cuda:0"
    torch.cuda.set_device(device)
    found = {"alone": {name: loss_and_gradients(name, device) for name in OBJECTIVES}}
    if backend == "gloo":
        torch.distributed.init_process_group("gloo")
    with distributed.launched():
        found["together"] = {name: loss_and_gradients(name, device) for name in OBJECTIVES}
        for method in "auto", "agata", "tabcontrast":
            found[method] = watched_fit(folder / "uneven", method=method, device=device)["weights"]
    torch.save(found, folder / f"{backend} {os.environ['RANK']}.pt")


def alone(folder, device):
    """One rank, whose tensors still go through NCCL or gloo, and on a GPU through CUDA graphs."""
    table, found = pd.read_parquet(folder / "uneven"), {}
    keywords = {"method": "tabcontrast", "device": device, "random_state": 0} | SMALL
    for name, context in ("outside", nullcontext()), ("inside", distributed.launched()):
        with (
            context,
            patch.object(
                torch.distributed, "all_reduce", wraps=torch.distributed.all_reduce
            ) as spy,
        ):
            found[name] = torch.from_numpy(
                tabaug.TabAugEncoder(**keywords).fit(table).transform(table)
            )
    torch.save(found | {"exchanges": spy.call_count}, folder / f"alone {device}.pt")


def failing(folder):
    """Rank 1 fails while rank 0 waits for it. Under NCCL, to destroy the group would wait too."""
    torch.distributed.destroy_process_group = lambda: time.sleep(1000)
    with distributed.launched():
        if distributed.rank == 1:
            raise KeyError("only rank 1 lacks this")
        distributed.mean(torch.ones(1))


def command(folder, killed_at, *arguments):
    """Runs the command, saving at every step. Rank 1 is killed before step `killed_at`."""
    checkpoint.Checkpoints.is_due = lambda self: True
    train_step, steps = run.train_step, []

    def counted(*args):
        steps.append(None)
        if len(steps) == int(killed_at) and distributed.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return train_step(*args)

    run.train_step = counted
    status = main(arguments)
    (folder / f"steps {os.environ['RANK']}").write_text(str(len(steps)))
    return status


if __name__ == "__main__":
    stream.SAMPLE_ROWS, streaming.ROUND_CELLS, streaming.WINDOW_CELLS = 100, 100, 512
    job, folder, *arguments = sys.argv[1:]
    jobs = {"everything": everything, "command": command, "on_gpus": on_gpus}
    jobs |= {"alone": alone, "failing": failing}
    sys.exit(jobs[job](Path(folder), *arguments))
