"""Turns pytest-benchmark's JSON into tables and plots.

python -m bench.report results/benchmarks.json results
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

SIZE = ["rows", "columns", "sizes"]
COLOURS = {
    "tabaug": "#d1495b",
    "eager": "#8d99ae",
    "eager fp32": "#8d99ae",
    "eager bf16": "#66a182",
    "compiled": "#00798c",
    "compiled bf16": "#00798c",
    "compiled fp32": "#00798c",
    "faiss.Kmeans": "#edae49",
    "backend=faiss": "#9c6644",
    "backend=reference": "#b8a1d9",
}


def read(path: Path) -> tuple[pd.DataFrame, str]:
    data = json.loads(path.read_text())
    runs = pd.DataFrame(
        b["extra_info"] | {"median": b["stats"]["median"]} for b in data["benchmarks"]
    )
    runs = runs.assign(
        ms=1e3 * runs["median"],
        replay_ms=1e3 * runs.get("replay_seconds", float("nan")),
        limit=1e3 * runs["limit"],
        MB=runs["peak_bytes"] / 1e6,
    )
    return runs, data["machine_info"]["name"]


def summarize_op(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per size of one op: each implementation's time, and ours against the best baseline."""
    times, replay_times, memory = (
        runs.pivot(index=SIZE, columns="implementation", values=values)
        for values in ("ms", "replay_ms", "MB")
    )
    baselines = [name for name in times if name != "tabaug" and not name.startswith("backend=")]
    table = times[[name for name in COLOURS if name in times]].copy()
    table["limit"] = runs.groupby(SIZE)["limit"].max()
    table["speedup"] = times[baselines].min(axis=1) / times["tabaug"]
    table["tabaug in a graph"] = replay_times["tabaug"]
    table["speedup in a graph"] = replay_times[baselines].min(axis=1) / replay_times["tabaug"]
    table["tabaug MB"], table["baseline MB"] = memory["tabaug"], memory[baselines].min(axis=1)
    table = table.reset_index().dropna(axis=1, how="all")
    return table if any(table["sizes"]) else table.drop(columns="sizes")


def markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    rows = [table.columns, ["---:"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in rows)


def plot_scaling(runs: pd.DataFrame, title: str, path: Path) -> None:
    """Time and peak memory, against rows and against columns."""
    figure, axes = plt.subplots(1, 4, figsize=(13, 3.4), layout="constrained")
    panels = [(y, x) for y in ("ms", "MB") for x in ("rows", "columns")]
    for ax, (y, x) in zip(axes, panels, strict=True):
        other = "columns" if x == "rows" else "rows"
        part = runs[runs[other] == runs[other].iloc[0]].sort_values(x)
        for name, line in part.groupby("implementation"):
            ax.plot(
                line[x],
                line[y].clip(lower=0.1 * (y == "MB")),
                "o-",
                color=COLOURS[name],
                label=name,
            )
        if y == "ms":
            ours = part[part["implementation"] == "tabaug"]
            ax.plot(ours[x], ours["limit"], "k:", label="hardware limit")
        ax.set(xscale="log", yscale="log", xlabel=f"{x} (at {runs[other].iloc[0]} {other})")
        ax.set(xticks=part[x].unique(), ylabel="time, ms" if y == "ms" else "peak memory, MB")
        if ax.get_ylim()[1] < 50 * ax.get_ylim()[0]:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.tick_params(axis="x", labelrotation=30)
        for axis in ax.xaxis, ax.yaxis:
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
            axis.set_minor_formatter(NullFormatter())
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=80)
    plt.close(figure)


def plot_speedups(tables: dict[str, pd.DataFrame], machine: str, path: Path) -> None:
    figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for op, table in tables.items():
        ax.barh(op, table["speedup"].median(), color=COLOURS["tabaug"], alpha=0.35)
        ax.plot(table["speedup"], [op] * len(table), "o", color=COLOURS["tabaug"], markersize=5)
    ax.axvline(1, color="black", linewidth=1)
    ax.invert_yaxis()
    ax.set(
        xscale="log",
        xlim=(min(0.9, *(0.9 * table["speedup"].min() for table in tables.values())), None),
    )
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel("times faster than the best baseline (a dot per size; the bar is their median)")
    ax.set_title(machine, fontsize=10)
    figure.savefig(path, dpi=100)


def main(source: Path, folder: Path) -> None:
    runs, machine = read(source)
    (folder / "plots").mkdir(parents=True, exist_ok=True)
    tables, sections = {}, [f"# Benchmark results\n\nMeasured on {machine}. Times are in ms."]
    for op, part in runs.groupby("op", sort=False):
        picture = f"plots/{op.replace(' ', '_')}.png"
        plot_scaling(part[part["sizes"] == ""], f"{op} on {machine}", folder / picture)
        tables[op] = summarize_op(part)
        sections.append(f"## {op}\n\n{markdown(tables[op])}\n\n![{op}]({picture})")
    plot_speedups(tables, machine, folder / "plots" / "speedups.png")
    (folder / "benchmark-results.md").write_text("\n\n".join(sections) + "\n")
    print(f"wrote {folder / 'benchmark-results.md'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the file from pytest's --benchmark-json")
    parser.add_argument("output_directory", type=Path)
    args = parser.parse_args()
    main(args.source, args.output_directory)
