"""Writing files so that nothing is lost."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yields an empty file to fill, which takes the place of `path` once it is whole and on disk.

    If the block raises or the process dies, whatever was at `path` is untouched.
    """
    check_output(path)
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")
    temporary.touch(exist_ok=False)
    try:
        # Writers that replace the file would otherwise choose its permissions.
        mode = (target if target.exists() else temporary).stat().st_mode
        temporary.chmod(mode)
        yield temporary
        temporary.chmod(mode)
        _sync(temporary, os.O_RDWR)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":
        _sync(target.parent, os.O_RDONLY)


def check_output(path: PathLike, inputs: Sequence[PathLike] = ()) -> None:
    """Raises ValueError unless `path` can be written without replacing or joining one of `inputs`."""
    target = Path(path).resolve()
    problem = None
    if not target.parent.is_dir():
        problem = f"the folder {target.parent} does not exist"
    elif target.is_dir():
        problem = "it is a folder"
    elif target.exists() and not target.is_file():
        problem = "it is not a regular file"
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        problem = f"the folder {target.parent} is read-only"
    elif target.exists() and not os.access(target, os.W_OK):
        problem = "it is read-only"
    elif any(_is_same(target, Path(source)) for source in inputs):
        problem = "this command also uses that file; choose another name"
    elif folders := [source for source in inputs if _is_within(path, Path(source))]:
        problem = f"it would become part of {folders[0]}, which this command reads"
    if problem:
        raise ValueError(f"cannot write {path}: {problem}")


def _is_same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a == b.resolve()


def _is_within(path: PathLike, folder: Path) -> bool:
    """As it is named, or where a link leads."""
    places = Path(path).parent.resolve(), Path(path).resolve()
    return any(place.is_relative_to(folder.resolve()) for place in places)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
