import sys

import numpy as np
import pytest

from tabaug import TabAugEncoder


def test_export_without_onnxruntime_raises_import_error(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tabaug.export")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    encoder = TabAugEncoder(d_model=8, pretrain_epochs=0).fit(np.eye(4))
    with pytest.raises(ImportError, match=r"needs onnxruntime, which the extra `onnx` .* 3\.15"):
        encoder.export_onnx(tmp_path / "m.onnx")
