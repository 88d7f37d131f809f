"""`tabaug embed`: `embedding_0`, `embedding_1`, ..."""

from __future__ import annotations

from argparse import Namespace

from tabaug import distributed
from tabaug.cli.apply import load_model, write_rows


@distributed.launched()
def run(args: Namespace) -> None:
    model = load_model(args)
    names = [f"embedding_{j}" for j in range(len(model.get_feature_names_out()))]
    write_rows(args, model, names, lambda table: [model.transform(table)])
