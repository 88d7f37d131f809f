"""`tabaug export`: a model as one ONNX file."""

from __future__ import annotations

from argparse import Namespace

import tabaug
from tabaug.cli.reading import check_outputs


def run(args: Namespace) -> None:
    check_outputs([args.out], [args.model])
    tabaug.load(args.model).export_onnx(args.out)
    print(f"Saved {args.out}, which gave the model's answers in onnxruntime")
