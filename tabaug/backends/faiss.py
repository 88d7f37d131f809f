"""Nearest neighbours, and k-means around that search, on the device that the tensor is on.

`faiss.Kmeans` is another algorithm (it splits empty clusters, and updates on the host), and
`faiss.contrib.torch_utils` patches faiss for the whole process, so the searches are called directly.
"""

import threading
from typing import Any

import faiss
import torch
from torch import Tensor

from tabaug.backends.lloyd import lloyd

SCRATCH_BYTES = 256 << 20  # faiss would reserve 1.5 GiB

_thread_state = threading.local()


def _get_resources(device: int) -> Any:
    """Return this thread's `StandardGpuResources` for `device`. faiss forbids sharing them."""
    by_device = vars(_thread_state).setdefault("resources", {})
    if device not in by_device:
        by_device[device] = resources = faiss.StandardGpuResources()
        resources.setTempMemory(SCRATCH_BYTES)
        resources.setPinnedMemory(0)
    return by_device[device]


def _floats(tensor: Tensor) -> Any:
    return faiss.cast_integer_to_float_ptr(tensor.data_ptr())


def _search_gpu(queries: Tensor, points: Tensor, distances: Tensor, indices: Tensor) -> None:
    device = queries.device.index
    resources = _get_resources(device)
    stream = torch.cuda.current_stream(device).cuda_stream
    # The new stream waits for the old one through an event, which faiss makes on the current device.
    with torch.cuda.device(device):
        resources.setDefaultStream(device, faiss.cast_integer_to_cudastream_t(stream))
    search = faiss.GpuDistanceParams()
    search.metric, search.k, search.dims = faiss.METRIC_L2, indices.shape[1], points.shape[1]
    search.vectors, search.numVectors = _floats(points), len(points)
    search.queries, search.numQueries = _floats(queries), len(queries)
    search.vectorType = search.queryType = faiss.DistanceDataType_F32
    search.outDistances = _floats(distances)
    search.outIndices = faiss.cast_integer_to_idx_t_ptr(indices.data_ptr())
    search.outIndicesType = faiss.IndicesDataType_I64
    search.device, search.use_cuvs = device, False
    faiss.bfKnn(resources, search)


def neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if not queries.is_cuda:
        distances, indices = map(torch.from_numpy, faiss.knn(queries.numpy(), points.numpy(), k))
    elif hasattr(faiss, "StandardGpuResources"):
        distances = queries.new_empty(len(queries), k)
        indices = torch.empty_like(distances, dtype=torch.int64)
        _search_gpu(queries, points, distances, indices)
    else:
        raise ValueError(
            "backend='faiss' on a CUDA tensor needs faiss-gpu in place of faiss-cpu: "
            "pip uninstall faiss-cpu, then pip install 'tabaug[faiss-gpu]'"
        )
    # faiss answers -1 for a query with a NaN.
    return distances.clamp_(min=0), indices.clamp_(0, len(points) - 1)


def _nearest(points: Tensor, centroids: Tensor) -> Tensor:
    pairs = zip(points, centroids.contiguous(), strict=True)
    return torch.stack([neighbours(*pair, 1)[1][:, 0] for pair in pairs])


def subset_kmeans(x: Tensor, subsets: Tensor, init: Tensor, iters: int) -> tuple[Tensor, Tensor]:
    return lloyd(x, subsets, init, iters, _nearest)
