import json
import pickle
import resource
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tabaug
from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor
from tabaug.estimators import modelfile

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"


@pytest.fixture
def saved(table, labels, small, tmp_path):
    """A classifier, and its file."""
    model = TabAugClassifier(**small | {"finetune_epochs": 1}).fit(table, labels)
    model.save(tmp_path / "model.tabaug")
    return model, tmp_path / "model.tabaug"


@pytest.mark.parametrize("method", ["agata", "tabcontrast", "auto"])
@pytest.mark.parametrize("cls", [TabAugEncoder, TabAugClassifier, TabAugRegressor])
def test_a_loaded_model_is_the_saved_one(table, small, tmp_path, cls, method):
    model = cls(**small | {"method": method, "finetune_epochs": 1})
    model.fit(table, table["signal"] > 0).metadata_["owner"] = {"team": "näme"}
    model.save(tmp_path / "model")
    state = torch.get_rng_state()
    loaded = tabaug.load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), state)
    assert type(loaded) is cls and vars(loaded).keys() == vars(model).keys()
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    for name in vars(model).keys() - {"history_", "network_", "schema_", "targets_"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), name)
    for name in ("transform", "predict", "predict_proba"):
        if hasattr(model, name):
            answers = (getattr(m, name)(table) for m in (loaded, model))
            np.testing.assert_array_equal(*answers, strict=True)


def test_keywords_of_any_plain_type_are_saved(table, small, tmp_path):
    model = TabAugClassifier(**small | {"d_model": np.int64(8)}, categorical=table.columns[:1])
    model.set_params(class_weight={np.int64(7): 2.0}, checkpoint_dir=tmp_path / "run")
    model.fit(table, np.where(table["signal"] > 0, 7, -1)).save(tmp_path / "model")
    loaded = tabaug.load(tmp_path / "model")
    assert (loaded.d_model, loaded.categorical, loaded.class_weight) == (8, ["plan"], {7: 2.0})
    assert loaded.checkpoint_dir is None


def test_a_new_process_without_the_training_device_predicts_alike(saved, table):
    model, path = saved
    expected = model.predict_proba(table.to_numpy()[:5])
    model.set_params(device="cuda:99", backend="triton").save(path)
    code = "import sys, json, tabaug; print(tabaug.load(sys.argv[1])"
    code += ".predict_proba(json.loads(sys.argv[2])).tolist())"
    rows = json.dumps(table[:5].to_numpy().tolist())
    output = subprocess.check_output([sys.executable, "-c", code, path, rows])
    np.testing.assert_allclose(json.loads(output), expected, atol=1e-6)


@pytest.mark.gpu
def test_trained_on_a_gpu_and_used_on_a_cpu(table, labels, small, tmp_path):
    model = TabAugClassifier(**small | {"method": "agata"}, device="cuda", backend="triton")
    expected = model.fit(table, labels).predict_proba(table)
    model.save(tmp_path / "model")
    for copy in (tabaug.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert not next(copy.network_.parameters()).is_cuda
        found = copy.set_params(device="cpu").predict_proba(table)
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kept", [100, 3000, -1])
def test_a_truncated_file(saved, kept):
    _, path = saved
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="is truncated"):
        tabaug.load(path)


def test_foreign_files(saved, tmp_path):
    model, path = saved
    save_file({"weight": torch.zeros(3)}, tmp_path / "weights", {"format": "pt"})
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(model), (tmp_path / "weights").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a tabaug model"):
            tabaug.load(path)
    with pytest.raises(FileNotFoundError):
        tabaug.load(tmp_path / "absent")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format": 4}, "newer format 4.*upgrade"),
        ({"estimator": "load"}, "damaged"),
        ({"network": {"backbone": "mlp", "config": {"d_model": 5}}}, "damaged"),
    ],
)
def test_a_header_that_this_version_cannot_follow(saved, change, message):
    _, path = saved
    header, tensors = modelfile.read(path)
    modelfile.write(path, header | change, tensors)
    with pytest.raises(ValueError, match=message):
        tabaug.load(path)


@pytest.mark.parametrize("size", [0, -1, 5, 10**15, "16", None])
@pytest.mark.parametrize(
    "name, keys",
    [
        ("default-classifier", ["d_model", "n_layers", "frequencies", "ties"]),
        ("default-classifier", ["n_waves", "wave_width", "category_width"]),
        ("saint", ["d_model", "n_layers", "n_heads", "n_waves"]),
        ("subtab", ["d_model", "n_layers", "n_waves", "n_blocks", "embedding_width"]),
    ],
)
def test_sizes_that_the_tensors_do_not_bear_out(tmp_path, name, keys, size):
    for key in keys:
        header, tensors = modelfile.read(FORMAT_1 / f"{name}.tabaug")
        network = header["network"]
        places = network, network["config"], network["config"]["constants"]
        next(place for place in places if key in place)[key] = size
        modelfile.write(tmp_path / "model", header, tensors)
        with pytest.raises(ValueError, match="model is damaged"):
            tabaug.load(tmp_path / "model")


@pytest.mark.parametrize(
    "change",
    [{"d_model": 4096}, {"frequencies": [1] * 10**4}, {"frequencies": []}, {"ties": [[1] * 10**5]}],
)
def test_sizes_in_format_1_are_checked_before_they_are_allocated(tmp_path, change):
    with safe_open(FORMAT_1 / "default-classifier.tabaug", "pt") as file:
        header, tensors = (
            json.loads(file.metadata()["tabaug_model"]),
            load_file(FORMAT_1 / "default-classifier.tabaug"),
        )
    header["network"]["config"] |= change
    save_file(tensors, tmp_path / "model", {"tabaug_model": json.dumps(header)})
    with pytest.raises(ValueError, match=r"damaged.*(ask for weights|there are none)"):
        tabaug.load(tmp_path / "model")


def test_loading_draws_nothing_and_imports_no_compiler():
    code = """if True:
        import sys, torch, tabaug
        state = torch.get_rng_state()
        for path in sys.argv[1:]:
            tabaug.load(path)
        print(torch.equal(torch.get_rng_state(), state), {"sympy", "torch._dynamo"} & set(sys.modules))
    """
    output = subprocess.check_output([sys.executable, "-c", code, *FORMAT_1.glob("*.tabaug")])
    assert output == b"True set()\n"


def test_a_failed_save_leaves_the_previous_file(saved):
    model, path = saved
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # as if the disk were full
    try:
        with pytest.raises(OSError, match=r"cannot write the model .*File too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    model.metadata_["callback"] = print
    with pytest.raises(TypeError, match="holds JSON"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_the_file_names_the_version_of_the_package(saved):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert modelfile.read(saved[1])[0]["version"] == project["version"]
