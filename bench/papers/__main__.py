"""Reproduce AGATa and TabContrast. A run that is started again skips what it has finished."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.papers import report, runs, study
from bench.papers.data import SOURCES
from bench.papers.plan import PROFILES

ROOT = Path(__file__).parents[2]
STUDIES = {
    "baselines": ("baselines",),
    "agata": ("agata", "tsne"),
    "variants": ("variants",),
    "tabcontrast": ("tabcontrast",),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.papers", description=__doc__)
    parser.add_argument("commands", nargs="+", choices=(*STUDIES, "report"))
    parser.add_argument("--profile", choices=PROFILES, default="quick")
    parser.add_argument("--data", type=Path, help="folder of <table>.parquet; default: download")
    parser.add_argument("--tables", nargs="+", choices=SOURCES, help="run only these")
    add = parser.add_argument
    add("--results", type=Path, default=ROOT / "bench" / "results", help="folder of result rows")
    add("--docs", type=Path, default=ROOT / "docs", help="folder with plots/ and reproductions.md")
    options = parser.parse_args(arguments)
    profile, folder = PROFILES[options.profile], options.results / options.profile
    wanted = options.tables or SOURCES
    studies = {
        name: replace(profile[name], tables=tuple(t for t in profile[name].tables if t in wanted))
        for command in options.commands
        for name in STUDIES.get(command, ())
    }
    tables = {table for own in studies.values() for table in own.tables}
    if studies and (unused := set(options.tables or ()) - tables):
        parser.error(
            f"the {options.profile} profile does not run {sorted(unused)} for those commands"
        )
    if options.data and (
        missing := sorted(t for t in tables if not (options.data / f"{t}.parquet").is_file())
    ):
        parser.error(f"{options.data} has no Parquet file for {missing}: choose with --tables")
    try:
        if "variants" in studies:
            study.run(studies.pop("variants"), options.data, folder)
        if studies:
            runs.run(studies, options.data, folder)
        if "report" in options.commands:
            report.write(profile, folder, options.docs)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()
