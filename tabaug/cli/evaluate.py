"""`tabaug evaluate`: a model's scores on a labelled file."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from dataclasses import replace

from tabaug.cli import scores
from tabaug.cli.apply import load_predictor
from tabaug.cli.messages import say
from tabaug.cli.reading import check_outputs, expected_by, read_options
from tabaug.cli.target import later_targets, read_later
from tabaug.estimators.heldout import scores_of
from tabaug.io import read_table
from tabaug.messages import TableError, listing, naming


def run(args: Namespace) -> None:
    check_outputs([args.report], [args.model, args.table])
    model = load_predictor(args)
    if not (names := later_targets(args, model)):
        raise ValueError("the model's target had no name: say which column holds it with --target")
    expected = expected_by(model)
    form = expected.form
    if not model.file_form_.names:  # A file without a header has the targets last.
        form = replace(form, names=[*form.names, *names])
    expected = replace(expected, form=form, columns=[*expected.columns, *names])
    table, _ = read_table(args.table, read_options(args), expected)
    y = read_later(args, model, table, names)
    labelled = y.notna().any(axis=1)
    if not labelled.any():
        raise TableError(f"{args.table}: No row has a value in {listing(names)} to compare with.")
    if not labelled.all():
        say(f"{(~labelled).sum():,} of {len(y):,} rows have an empty target, and are left out")

    X = table.without(table.column(name).name for name in names)
    with naming(args.table):
        outcomes = model.set_params(missing_labels=[None]).outcomes(
            X, y.squeeze(axis=1), pos_label=args.positive
        )
    if args.report:
        from tabaug.cli.report import write_report

        rows = labelled.to_numpy().nonzero()[0]
        write_report(model, X.take(rows), y[labelled], args.report, outcomes=outcomes)
        say(f"Saved {args.report}")
    if args.json:  # JSON has no NaN.
        found = scores_of(outcomes).items()
        print(json.dumps({k: None if math.isnan(v) else v for k, v in found}, indent=2))
    else:
        print(scores.verdict(outcomes, "Test"))
