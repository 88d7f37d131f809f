"""The result files: one CSV for each study and table, so that processes share none."""

from pathlib import Path
from typing import Any

import pandas as pd

from bench.papers.plan import Job
from tabaug.files import atomic_write


def rows_path(folder: Path, job: Job) -> Path:
    return folder / f"{job.study}-{job.table}.csv"


def points_path(folder: Path, model: str, labels: float) -> Path:
    """The t-SNE of the first seed's embeddings."""
    stage = "finetuned" if labels else "pretrained"
    return folder / "tsne" / f"{model.lower().replace(' ', '-')}-{stage}.csv"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def append(path: Path, row: dict[str, Any]) -> None:
    """Adds a row. A process that dies leaves all of it or none."""
    earlier = path.read_text(encoding="utf-8") if path.exists() else ""
    write(path, earlier + pd.DataFrame([row]).to_csv(index=False, header=not earlier))
    print(*list(row.values())[:-1], sep="\t", flush=True)


def to_do(path: Path, job: Job, settings: str) -> list[float]:
    """Those of the job's shares of the labels that have no row yet."""
    if not path.exists():
        return list(job.shares)
    rows = pd.read_csv(path)
    rows = rows[(rows.model == job.model) & (rows.seed == job.seed)]
    if set(rows.settings) - {settings}:
        raise ValueError(f"{path} has {job.model} with other settings or rows: move it away")
    return [share for share in job.shares if share not in set(rows.labels)]


def read(folder: Path) -> pd.DataFrame:
    paths = sorted(folder.glob("*.csv"))
    if not paths:
        raise ValueError(f"{folder} has no results: run agata or tabcontrast first")
    return pd.concat(map(pd.read_csv, paths), ignore_index=True)


def published() -> pd.DataFrame:
    """The papers' own figures: a row for each (paper, model), and a column for each table."""
    return pd.read_csv(Path(__file__).with_name("published.csv"), comment="#", index_col=[0, 1])
