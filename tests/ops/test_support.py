"""What "auto" does on machines that lack something. The cards are stand-ins."""

import os
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tabaug import TabAugClassifier, ops
from tabaug.backends import reference, support
from tabaug.messages import TabAugWarning
from tabaug.ops import dispatch
from tabaug.training.hardware import choose_device

GPU = torch.device("cuda", 0)
X = np.random.default_rng(0).normal(size=(120, 3))
SMALL = {"d_model": 8, "pretrain_epochs": 1, "finetune_epochs": 10, "learning_rate": 0.03}


@pytest.fixture(autouse=True)
def unsaid(monkeypatch):
    monkeypatch.setattr(support, "_chosen", {})
    support._torch_supports_gpu.cache_clear()
    yield
    support._torch_supports_gpu.cache_clear()


@pytest.fixture
def install(monkeypatch):
    def install(name, capability, built=("sm_75", "sm_80", "sm_90", "compute_120")):
        answers = {"is_available": True, "get_device_name": name, "get_arch_list": built}
        answers |= {"get_device_capability": capability}
        answers |= {"get_device_properties": SimpleNamespace(gcnArchName=f"{name}:xnack-")}
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "hip", "7.0" if name.startswith("gfx") else None)
        monkeypatch.setattr(support, "find_spec", lambda name: True)
        monkeypatch.setattr(support, "_start_triton", lambda: None)

    return install


@pytest.mark.parametrize(
    "name, capability, expected",
    [
        ("T4", (7, 5), "triton"),
        ("V100", (7, 0), "reference"),
        ("gfx942", (9, 4), "triton"),
        ("gfx906", (9, 0), "reference"),
    ],
)
def test_a_card_without_triton_gets_the_reference_and_one_warning(
    install, recwarn, name, capability, expected
):
    install(name, capability)
    assert [ops.resolve_backend("auto", GPU) for _ in range(3)] == [expected] * 3
    assert [name in str(own.message) for own in recwarn] == [True] * (expected == "reference")
    assert ops.resolve_backend("triton", GPU) == "triton"


def test_triton_without_a_compiler_leaves_the_reference(install, monkeypatch):
    install("T4", (7, 5))
    monkeypatch.setattr(support, "_start_triton", Mock(side_effect=RuntimeError("no C compiler")))
    with pytest.warns(TabAugWarning, match=r"Triton cannot start \(no C compiler\)"):
        assert ops.resolve_backend("auto", GPU) == "reference"


def test_a_card_that_torch_has_no_kernels_for_leaves_the_cpu(install):
    install("P100", (6, 0))
    with pytest.warns(TabAugWarning, match=r"no kernels for the P100 \(sm_60\), only for sm_75"):
        assert choose_device("auto").type == "cpu"


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_a_later_card_runs_what_was_built_for_an_earlier_one(install, capability):
    install("later", capability)
    assert support.has_usable_gpu()


def test_auto_leaves_triton_only_where_it_loses(install):
    install("H100", (9, 0))
    chosen = [
        dispatch.fastest_backend(name, GPU, loses)
        for name in ("auto", "triton")
        for loses in (0, 1)
    ]
    assert chosen == ["triton", "reference", "triton", "triton"]


def test_without_a_compiler_or_sysconf_a_fit_runs_on_the_reference(monkeypatch):
    monkeypatch.setattr(support, "find_spec", lambda name: None)
    monkeypatch.setattr("tabaug.backends.native._C", None)
    monkeypatch.setattr("tabaug.training.hardware.os", SimpleNamespace(name=os.name))
    with pytest.warns(TabAugWarning, match="without its C\\+\\+ kernels") as said:
        model = TabAugClassifier(**SMALL, device="cpu", random_state=0).fit(X, X[:, 0] > 0)
        assert model.score(X, X[:, 0] > 0) > 0.9
    assert len(said) == 1


@pytest.mark.parametrize("method", ["auto", "agata"])
def test_a_named_backend_holds_for_dense_layers_and_for_prediction(method, monkeypatch):
    model = TabAugClassifier(**SMALL, method=method, device="cpu", backend="native")
    with monkeypatch.context() as context:
        context.setattr(reference, "mlp", None)
        expected = model.fit(X, X[:, 0] > 0).predict_proba(np.tile(X, (50, 1)))[:120]
    monkeypatch.setattr("tabaug.backends.native._call", None)
    found = model.set_params(backend="reference").predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_model_whose_backend_cannot_run_here_says_so_and_predicts(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    model = TabAugClassifier(**SMALL, method=None, device="cpu").fit(X, X[:, 0] > 0)
    expected = model.predict(X)
    with pytest.warns(
        TabAugWarning, match="predicts with backend='auto', since backend='triton' needs"
    ):
        np.testing.assert_array_equal(model.set_params(backend="triton").predict(X), expected)
