"""Runs the examples of the README and the manual: those marked `python` or `bash`, but not `sh`."""

import os
import re
import subprocess
import sys
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Python blocks that follow each other are one program."""
    blocks = re.findall(r"^```(python|bash)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [
        (kind, "\n".join(code for _, code in own)) for kind, own in groupby(blocks, itemgetter(0))
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for kind, script in examples(page):
        if ".onnx" in script:
            pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")
        command = [sys.executable, "-c", script] if kind == "python" else ["bash", "-ec", script]
        result = subprocess.run(
            command, cwd=tmp_path, capture_output=True, env=os.environ | {"PATH": path}
        )
        assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
