import json

import pytest
import torch
from safetensors import safe_open

from tabaug import tensorfile

HEADER = {"note": "näme", "sizes": {"d_model": 16}}
TENSORS = {"weight": torch.arange(6.0).view(2, 3), "none": torch.zeros(0), "steps": torch.tensor(7)}


@pytest.fixture
def path(tmp_path):
    tensorfile.write(tmp_path / "file", "model", HEADER, TENSORS)
    return tmp_path / "file"


def test_it_is_safetensors_with_a_json_header(path):
    header, tensors = tensorfile.read(path, "model")
    assert header == HEADER | {"format": 3}
    torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
    with safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["tabaug_model"])["sizes"] == {"d_model": 16}


def test_every_flipped_bit_is_damage(path):
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        with pytest.raises(ValueError, match=r"file is (truncated or )?damaged"):
            tensorfile.read(path, "model")


def test_every_cut_is_truncation(path):
    whole = path.read_bytes()
    for kept in range(1, len(whole)):
        path.write_bytes(whole[:kept])
        with pytest.raises(ValueError, match="file is truncated" if kept > 8 else "not a tabaug"):
            tensorfile.read(path, "model")


def test_bytes_after_the_end_are_damage(path):
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(ValueError, match="file is damaged"):
        tensorfile.read(path, "model")


def test_another_kind_is_foreign(path):
    with pytest.raises(ValueError, match="is not a tabaug checkpoint"):
        tensorfile.read(path, "checkpoint")


def test_a_whole_file_of_a_later_format_is_newer(path):
    tensorfile.write(path, "model", {"format": 4}, TENSORS)
    with pytest.raises(ValueError, match=r"file has the newer format 4.*upgrade"):
        tensorfile.read(path, "model")
