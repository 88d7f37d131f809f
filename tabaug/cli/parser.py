"""The command's arguments. Nothing here may load torch, pandas or NumPy: `--help` must be quick."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from typing import Any

from tabaug.benchmarks import DEFAULT_SHAPES
from tabaug.settings import FLAGS

_TABLE = "a CSV, TSV, Parquet or xlsx file, or a folder of Parquet files"
_COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
_TABLE_OUT: dict[str, Any] = {
    "metavar": "FILE",
    "help": "a .csv, .tsv or .parquet file (default: CSV on stdout)",
}
_POSITIVE: dict[str, Any] = {
    "metavar": "CLASS",
    "help": "of two classes, the one to look for (default: as in the fit, or the later by name)",
}
_MISSING_LABELS: dict[str, Any] = {
    "nargs": "*",
    "metavar": "VALUE",
    "help": "targets that mean no label, such as NA",
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="tabaug",
        description="Contrastive pretraining on tables.",
        epilog="`tabaug COMMAND --help` lists a command's flags.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    inspect = command("inspect", "show how each column is read, before any training")
    inspect.add_argument("table", help=_TABLE)
    inspect.add_argument("--json", action="store_true", help="print JSON")
    _add_reading(inspect, training=True)

    fit = command("fit", "pretrain on all rows, then learn to predict a column")
    fit.add_argument("table", nargs="?", help=_TABLE)
    fit.add_argument(
        "--target", required=True, help="the column to predict, or several", **_COLUMNS
    )
    fit.add_argument("--out", required=True, metavar="FILE", help="where to save the model")
    fit.add_argument(
        "--task", choices=["classification", "regression"], help="needed if the target is ambiguous"
    )
    fit.add_argument("--unlabeled", metavar="FILE", help="more rows to pretrain on")
    fit.add_argument("--report", metavar="FILE", help="also write an HTML page about the model")
    fit.add_argument("--encoder", metavar="FILE", help="start from this saved encoder")
    fit.add_argument("--freeze-encoder", action="store_true", help="train the head alone")
    fit.add_argument("--class-weight", choices=["balanced"], help="weigh rare classes up")
    _add_labels(fit)
    judge = fit.add_argument_group("validation", "By default, random rows judge the model.")
    add = judge.add_mutually_exclusive_group().add_argument
    add(
        "--group",
        metavar="COLUMN",
        help="hold out whole groups, such as patients; it is no feature",
    )
    add("--time", metavar="COLUMN", help="the latest rows judge; it stays a feature")
    add("--validation", metavar="FILE", help="these labelled rows judge")
    _add_reading(fit, training=True)
    _add_settings(fit)

    pretrain = command("pretrain", "pretrain an encoder, with no target")
    pretrain.add_argument("table", help=_TABLE)
    pretrain.add_argument("--out", required=True, metavar="FILE", help="where to save the encoder")
    _add_reading(pretrain, training=True)
    _add_settings(pretrain, without=("finetune_epochs", "patience", "corrupt_finetuning"))

    def with_model(name: str, summary: str) -> ArgumentParser:
        own = command(name, summary)
        own.add_argument("model", help="a saved model")
        own.add_argument("table", help=_TABLE)
        _add_reading(own, training=False)
        return own

    evaluate = with_model("evaluate", "score a model on labelled rows that it has not seen")
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    evaluate.add_argument("--report", metavar="FILE", help="also write an HTML page with charts")
    evaluate.add_argument("--target", help="the true values, if named otherwise", **_COLUMNS)
    _add_labels(evaluate)

    predict = with_model("predict", "write a prediction for each row")
    add = predict.add_argument
    add(
        "--threshold",
        type=float,
        metavar="P",
        help="predict the positive class from this chance on",
    )
    add("--positive", **_POSITIVE)
    add("--interval", type=float, metavar="SHARE", help="add bounds that hold this share, as 0.9")
    for own in predict, with_model("embed", "write an embedding for each row"):
        own.add_argument("--out", **_TABLE_OUT)
        own.add_argument("--keep", help="copy these columns into the output", **_COLUMNS)

    suggest = with_model("suggest", "choose the rows to label next")
    suggest.add_argument("-n", type=int, help="how many (default: 50)")
    suggest.add_argument("--out", **_TABLE_OUT)
    suggest.add_argument("--target", help="the labels, if named otherwise", **_COLUMNS)
    suggest.add_argument("--missing-labels", **_MISSING_LABELS)

    add = with_model(
        "distill", "train one small, fast network to answer as a model does"
    ).add_argument
    add("--out", required=True, metavar="FILE", help="where to save the small model")
    add("--d-model", type=int, default=SUPPRESS, metavar="N", help="its width (default: 96)")
    add("--n-layers", type=int, default=SUPPRESS, metavar="N", help="its layers (default: 2)")

    export = command("export", "write a model as one ONNX file, which needs no torch")
    export.add_argument("model", help="a saved model")
    export.add_argument("--out", required=True, metavar="FILE", help="the .onnx file")

    _add_bench_arguments(command("bench", "time the fused ops against plain PyTorch"))
    return parser


def settings_given(args: Namespace) -> dict[str, Any]:
    """The estimator keywords that were set by flags."""
    return {f.name: getattr(args, f.name) for f in FLAGS if f.name in args}


def _add_bench_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    op_help = f"any of {', '.join(DEFAULT_SHAPES)} (default: all)"
    add("ops", nargs="*", choices=DEFAULT_SHAPES, metavar="OP", help=op_help)
    size: dict[str, Any] = {"type": _parse_size, "metavar": "N"}
    add("--rows", help="the batch size (default: set for each op)", **size)
    add(
        "--columns", help="features, or a loss's embedding width (default: set for each op)", **size
    )
    add("--members", default=16, help="for mlp, embed_cells and adamw (default: 16)", **size)
    add("--clusters", default=5, help="for subset_kmeans and tabcontrast_loss (default: 5)", **size)
    dtypes = ["float32", "bfloat16", "float16"]
    add("--dtype", choices=dtypes, default="float32", help="of the inputs (default: float32)")
    add("--device", default="auto", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    add("--compile", action="store_true", help="also time torch.compile, which takes minutes")
    add("--json", action="store_true", help="print JSON")


def _parse_size(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def _add_labels(parser: ArgumentParser) -> None:
    parser.add_argument("--positive", **_POSITIVE)
    parser.add_argument("--missing-labels", **_MISSING_LABELS)


def _add_settings(parser: ArgumentParser, without: tuple[str, ...] = ()) -> None:
    group = parser.add_argument_group("training", "With no default shown, the method chooses.")
    for setting in FLAGS:
        if setting.name in without:
            continue
        rule = setting.metadata
        if rule["type"] is bool:
            how: dict[str, Any] = {"action": BooleanOptionalAction}
        elif "choices" in rule:
            shown = ",".join(str(choice).lower() for choice in rule["choices"])
            how = {"type": _word_or_none, "choices": rule["choices"], "metavar": f"{{{shown}}}"}
        else:
            how = {"type": rule["type"], "metavar": {int: "N", float: "X"}.get(rule["type"])}
        default = "" if setting.default is None else f" (default: {setting.default})"
        flag = "--" + setting.name.replace("_", "-")
        group.add_argument(flag, default=SUPPRESS, help=rule["help"] + default, **how)


def _add_reading(parser: ArgumentParser, *, training: bool) -> None:
    add = parser.add_argument_group("columns").add_argument
    if training:
        add("--drop", help="leave these out", **_COLUMNS)
        add("--categorical", help="read as categories, even codes or identifiers", **_COLUMNS)
    add("--numeric", help="read as numbers: units are dropped, and words are missing", **_COLUMNS)
    add("--datetime", help="read as dates: other cells are missing", **_COLUMNS)
    add("--hours-minutes", help="read 23:30 as hours and minutes", **_COLUMNS)
    add("--minutes-seconds", help="read 23:30 as minutes and seconds", **_COLUMNS)

    add = parser.add_argument_group("files", "Needed only where a message asks.").add_argument
    add("--sep", type=_separator, metavar="CHAR", help="the separator; `tab` for a tab")
    add("--quotes", action=BooleanOptionalAction, help="whether quotes enclose cells")
    add("--encoding", metavar="NAME", help="as in cp1252 or utf-16 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--skip-lines", type=_count, metavar="N", help="lines above the table")
    add("--skip-first", type=_count, metavar="N", help="rows under the header that are not data")
    add("--skip-last", type=_count, metavar="N", help="rows at the bottom that are not data")
    add("--pad-short-rows", action="store_true", help="a short row lacks its last cells")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/24")


def _word_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


def _separator(text: str) -> str:
    sep = "\t" if text in ("tab", r"\t") else text
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ArgumentTypeError(f"must be one ASCII character or `tab`, not {text!r}")
    return sep


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a whole number from 0, not {text!r}")
    return int(text)
