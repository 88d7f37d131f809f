import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

from tabaug import ops

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def output_of(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def accuracies(output):
    return [float(value) for value in re.findall(r"Test accuracy.*?: ([\d.]+)", output)]


@pytest.mark.parametrize("name", ["agata.py", "tabcontrast.py", "own_loop.py", "own_network.py"])
def test_an_example_learns(run, name):
    [accuracy] = accuracies(run(name))
    assert accuracy > 0.8


def test_the_own_network_gives_the_attention_of_its_last_layer():
    network = runpy.run_path(str(EXAMPLES / "own_network.py"))["TokenEncoder"](5).eval()
    x, (first, last) = torch.randn(9, 5), network.encoder.layers
    embeddings, q, k = network.with_qk(x)
    _, attention = last.self_attn(*[first(network.tokens(x))] * 3, average_attn_weights=False)
    torch.testing.assert_close(embeddings, network(x))
    torch.testing.assert_close(ops.feature_scores_qk(q, k), ops.feature_scores(attention))


def test_the_demo_prints_its_three_findings(run):
    output = run("demo.py", "--epochs", "2", "--splits", "1")
    assert re.search(r"Back end: (native|triton)", output)
    assert re.search(r"speed-up of [\d.]+x", output)
    found = dict(re.findall(r"^  (\S.*?) +(0\.\d+)  0", output, re.MULTILINE))
    assert len(found) == 5 and float(found["tabaug's default"]) > 0.8


def test_the_demo_races_the_same_work():
    plain_agata = runpy.run_path(str(EXAMPLES / "demo.py"))["plain_agata"]
    torch.manual_seed(0)
    x, (q, k) = torch.randn(16, 30), torch.randn(2, 16, 8, 31, 8)
    assert torch.equal(plain_agata(x, q, k)[1], ops.agata_qk(x, q, k, mode="shuffle")[1])
