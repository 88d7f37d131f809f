"""The file of a model or a checkpoint: safetensors, with a JSON header and a checksum.

The header opens with the format's number and a seal: the file's size, and the CRC-32 of all its
other bytes. Later formats must keep that seal, which is how this one tells them from damage.
Format 1 has none.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tabaug.files import PathLike, atomic_write

FORMAT = 3
_SEAL = re.compile(rb'\\"tabaug_seal\\": \\"(?P<seal>(?P<size>[0-9]{16})-(?P<crc>[0-9a-f]{8}))')
_BLANK_SEAL = f"{0:016}-{0:08}"
_OPENING_BYTES, _CHUNK_BYTES = 256, 1 << 20


def to_json(value: Any) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range | set | frozenset):
        return list(value)
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError(f"a model file holds JSON, and cannot store this {type(value).__name__}")


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Writes a "model" or a "checkpoint", which appears whole or never."""
    text = to_json({"format": FORMAT, "tabaug_seal": _BLANK_SEAL} | header)
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    try:
        with atomic_write(path) as temporary:
            save_file(tensors, temporary, {f"tabaug_{kind}": text})
            with temporary.open("r+b") as file:
                blank = _SEAL.search(file.read(_OPENING_BYTES))
                assert blank, "safetensors puts the metadata first"
                size, crc = _measure(file, blank)
                file.seek(blank.start("seal"))
                file.write(b"%016d-%s" % (size, crc))
    except (SafetensorError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(f"cannot write the {kind} {path}: {cause}") from error


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header, with its "format", and the tensors.

    Raises:
        ValueError: the file is truncated, damaged, foreign or newer. No tensor has been read.
    """
    key = f"tabaug_{kind}"
    with Path(path).open("rb") as stream:
        opening = stream.read(_OPENING_BYTES)
        # The seal comes first, since damage may have hit the key. It cannot hide both.
        if seal := _SEAL.search(opening):
            _check_seal(path, stream, seal)
    if not opening:
        raise ValueError(f"{path} is empty, and so not a tabaug {kind}")
    if len(opening) > 8 and (b'{"__metadata__":{"' + key.encode()).startswith(opening[8:]):
        raise ValueError(f"{path} is truncated: it has only {len(opening)} bytes")
    if key.encode() not in opening:
        raise ValueError(f"{path} is not a tabaug {kind}")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[key])
            if header["format"] <= FORMAT:
                if header["format"] != 1 and not seal:
                    raise ValueError("its checksum is missing")
                header.pop("tabaug_seal", None)
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return header, _renamed(tensors) if header["format"] == 1 else tensors
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    raise ValueError(
        f"{path} has the newer format {header['format']}, and this tabaug reads up to {FORMAT}: "
        "upgrade tabaug"
    )


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """An ensemble of format 1 had one `sharpness`, where it now has a `calibration` per target."""
    for name in [name for name in tensors if name.endswith(".sharpness")]:
        tensors[name.removesuffix("sharpness") + "calibration"] = tensors.pop(name).reshape(1)
    return tensors


def _measure(file: BinaryIO, seal: re.Match[bytes]) -> tuple[int, bytes]:
    """The size and the checksum that belong in `seal`."""
    crc = crc32(seal.string[: seal.start("seal")])
    file.seek(seal.end("seal"))
    while chunk := file.read(_CHUNK_BYTES):
        crc = crc32(chunk, crc)
    return file.tell(), b"%08x" % crc


def _check_seal(path: PathLike, file: BinaryIO, seal: re.Match[bytes]) -> None:
    (size, crc), written = _measure(file, seal), int(seal["size"])
    if size < written and crc != seal["crc"]:
        raise ValueError(f"{path} is truncated: it has {size:,} of its {written:,} bytes")
    if (size, crc) != (written, seal["crc"]):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
