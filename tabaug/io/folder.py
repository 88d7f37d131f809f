"""Which files of a folder are its table, and what their paths add to it."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from tabaug.messages import TableError

SUFFIXES = (".parquet", ".pq")
_BESIDE_TABLES = re.compile(
    r"readme|licen[cs]e|.*\.(md|rst|html|pdf|png|ya?ml|toml|log|crc|py|sql|ipynb"
    r"|tabaug|checkpoint)",
    re.I,
)
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "_spark_metadata": "a Spark streaming"}
_PART_SUFFIXES = (".json", ".txt")
# How JSON rows start: as lines, as an array of records, or as pandas writes columns.
_JSON_ROWS = re.compile(rb'\s*(\{[^\n]*\}\s*\n\s*\{|\[\s*[{[]|\{"[^"]*":\{"\d+":)')
_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(path: Path) -> bool:
    """By its name, or by its first bytes, since Hive and Athena write files with no suffix."""
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(5)
    return start.startswith(b"PAR1") and start[4:] in (b"", b"\x15")  # not a column named PAR1


def walk(folder: Path) -> Iterator[Path]:
    """All below `folder` in order, through links, without the names that writers keep for themselves."""
    seen: dict[Path, Path] = {}

    def below(parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
                continue
            if not path.exists():
                raise TableError(f"{path.relative_to(folder)} is a link to nothing.")
            if seen.setdefault(path.resolve(), path) != path:
                first, second = (p.relative_to(folder) for p in (seen[path.resolve()], path))
                raise TableError(f"{first} and {second} are the same, by a link. Remove one.")
            yield path
            if path.is_dir():
                yield from below(path)

    return below(folder)


def files_in(folder: Path) -> list[Path]:
    """The Parquet files. A folder in which they may not be all of the rows, or not only, is refused."""
    paths = list(walk(folder))
    # A partition's log lies in the folder above it.
    inner = folder.resolve()
    above = [
        outer
        for own, outer in zip([inner, *inner.parents], inner.parents, strict=False)
        if "=" in own.name
    ]
    directories = [inner, *(path.resolve() for path in paths if path.is_dir())]
    if any(map(_is_iceberg_data, (*directories, *inner.parents))):
        raise TableError(
            "This is an Iceberg table, whose data directory also holds deleted and superseded "
            "rows. Write its current rows to plain Parquet files first."
        )
    for place in (*directories, *above):
        for log, table in _LOGS.items():
            if (place / log).exists():
                raise TableError(
                    f"This is {table} table, whose files may hold rows that its log ({log}) does "
                    "not count. Write its current rows to plain Parquet files first."
                )
    files = [path for path in paths if not path.is_dir() and is_parquet(path)]
    if not files:
        raise TableError("The folder has no Parquet file.")
    part_patterns = set(map(_mask_digits, files))
    for path in sorted(set(paths).difference(files)):
        if path.is_file() and path.stat().st_size and _may_have_rows(path, part_patterns):
            raise TableError(
                f"{path.relative_to(folder)} is not Parquet, so any rows in it would be "
                "left out. Convert it, move it, or start its name with _."
            )
    return files


def _is_iceberg_data(directory: Path) -> bool:
    return directory.name == "data" and any(directory.parent.glob("metadata/*.metadata.json*"))


def _mask_digits(path: Path) -> str:
    return re.sub(r"\d+", "0", path.stem)


def _may_have_rows(path: Path, part_patterns: Container[str]) -> bool:
    """JSON and text files usually describe a table, but Spark and pandas also write rows as such."""
    if path.suffix.lower() not in _PART_SUFFIXES:
        return not _BESIDE_TABLES.fullmatch(path.name)
    pattern = _mask_digits(path)
    if re.match(r"part[-_.]?0", pattern) or ("0" in pattern and pattern in part_patterns):
        return True
    with path.open("rb") as file:
        return bool(_JSON_ROWS.match(file.read(1 << 20)))


def partitions(folders: Sequence[Path]) -> dict[str, pa.Array]:
    """The columns that folders named like `year=2024` add, with a value for each of `folders`.

    >>> partitions([Path("year=2024/shop=007"), Path("year=2025")])["shop"].to_pylist()
    ['007', None]
    """
    pairs = [[part.partition("=") for part in own.parts if "=" in part] for own in folders]
    keys = [{unquote(name): unquote(value) for name, _, value in own} for own in pairs]
    columns = {}
    for name in dict.fromkeys(name for own in keys for name in own):
        values = [None if own.get(name, "") in ("", _NULL) else own[name] for own in keys]
        are_integers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value or "0") for value in values)
        columns[name] = pa.array(values, pa.string()).cast("int64" if are_integers else "string")
    return columns
