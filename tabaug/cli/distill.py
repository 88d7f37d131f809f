"""`tabaug distill`: one small network that answers as a model does."""

from __future__ import annotations

import math
from argparse import Namespace
from typing import Any

from tabaug.cli.apply import load_predictor
from tabaug.cli.reading import check_outputs, expected_by, read_options
from tabaug.cli.scores import number
from tabaug.io import read_table


def run(args: Namespace) -> None:
    check_outputs([args.out], [args.model, args.table])
    model = load_predictor(args)
    table, _ = read_table(args.table, read_options(args), expected_by(model))
    sizes = {name: getattr(args, name) for name in ("d_model", "n_layers") if name in args}
    small = model.distill(table, **sizes)
    small.save(args.out)
    print(f"Saved {args.out}, with {_weights(small):,} weights in place of {_weights(model):,}")
    lost = small.distillation_
    for target in small.targets_:
        own = small.targets_.suffix(target)
        if "agreement" in lost:
            found, error = (
                f"it predicts the same class for {lost['agreement' + own]:.1%}",
                "log loss",
            )
        else:
            found, error = (
                f"its predictions differ by {number(lost['rms_gap' + own])} (RMS)",
                "RMSE",
            )
        whose = f", for {target.name!r}" * bool(own)
        print(f"On {lost['rows']:,} rows that it did not learn from{whose}, {found}.")
        if not math.isnan(rise := lost["error_rise" + own]):
            print(f"Expect its {error} to be about {rise:.1%} higher.")
    print("`tabaug evaluate` measures that on a test file.")


def _weights(model: Any) -> int:
    return sum(weight.numel() for weight in model.network_.parameters())
