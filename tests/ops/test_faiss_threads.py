from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest


def test_each_thread_gets_its_own_gpu_resources(monkeypatch):
    faiss = pytest.importorskip("faiss")
    from tabaug.backends.faiss import _get_resources

    def get_resources_twice():
        with ThreadPoolExecutor(1) as thread:
            return list(thread.map(_get_resources, [0, 0]))

    monkeypatch.setattr(faiss, "StandardGpuResources", Mock, raising=False)
    (first, first_again), (second, _) = get_resources_twice(), get_resources_twice()
    assert first is first_again and first is not second
