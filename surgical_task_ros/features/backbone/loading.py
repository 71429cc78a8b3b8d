"""Loading, saving and versioning of pretrained backbones."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from surgical_task_ros.compute.torch_setup import is_gpu, require_torch, resolve_device
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.backbone.hub import resolve_backbone_directory
from surgical_task_ros.features.backbone.onnx_network import OnnxNetwork, serialize_graph
from surgical_task_ros.features.backbone.runner import BackboneRunner
from surgical_task_ros.features.backbone.sources import (
    CONFIG_FILE,
    ONNX_FILE,
    is_onnx_file,
    list_local_files,
)
from surgical_task_ros.storage import cache
from surgical_task_ros.storage.filesystem import get_file_versions

if TYPE_CHECKING:
    from surgical_task_ros.features.backbone.torch_network import TorchNetwork

_GPU_BATCH_SIZE = 16
_GPU_THREADS = 3  # While one batch is on the GPU, the others are prepared and pooled.
_LOAD_LOCK = threading.Lock()


def load_backbone(source: str, device: str, *, quantized: bool, threads: int = 1) -> BackboneRunner:
    """Return a runner that the threads of this process share.

    A `quantized` backbone has 8-bit weights on a CPU, where it processes `threads` images at a
    time, and runs in half precision on a GPU.
    """
    with _LOAD_LOCK:
        return _load_cached_backbone(source, device, quantized, threads, _get_file_version(source))


def runs_on_gpu(source: str, device: str) -> bool:
    return _has_torch_weights(source) and is_gpu(device)


def save_backbone(source: str, directory: Path) -> None:
    """Save the ONNX graph, for a CPU, and any PyTorch weights, for a GPU."""
    directory.mkdir(parents=True, exist_ok=True)
    if _has_torch_weights(source):
        with _translate_backbone_errors(source):
            network = _load_torch_network(source, "cpu")
        network.save(directory)
    (directory / ONNX_FILE).write_bytes(load_onnx_graph(source))


def load_onnx_graph(source: str) -> bytes:
    """Return the graph that `source` is or contains, or else export one and cache it."""
    if (stored_path := Path(source, ONNX_FILE)).exists():
        return stored_path.read_bytes()
    with _translate_backbone_errors(source):
        require_torch()
        if is_onnx_file(source):
            return serialize_graph(Path(source))
        key = cache.compute_key("backbone", source, get_backbone_version(source))
        if (cached := cache.get(key, np.ndarray)) is not None:
            return bytes(cached)
        graph = _load_torch_network(source, "cpu").export_quantized_graph()
    cache.put(key, np.frombuffer(graph, np.uint8))
    return graph


def get_backbone_version(source: str) -> object:
    """Return a value that changes with the network: file versions, or the cached hub revision."""
    with _translate_backbone_errors(source):
        return _get_file_version(source) or resolve_backbone_directory(source).name


def _has_torch_weights(source: str) -> bool:
    is_graph_only = Path(source, ONNX_FILE).exists() and not Path(source, CONFIG_FILE).exists()
    return not (is_graph_only or is_onnx_file(source))


def _get_file_version(source: str) -> object:
    return tuple(get_file_versions(list_local_files(source)))


def _load_torch_network(
    source: str, device: str, *, half_precision: bool = False
) -> "TorchNetwork":
    device = resolve_device(device)
    from surgical_task_ros.features.backbone.torch_network import TorchNetwork

    return TorchNetwork(source, device, half_precision=half_precision)


@lru_cache(maxsize=1)
def _load_cached_backbone(
    source: str, device: str, quantized: bool, threads: int, _version: object
) -> BackboneRunner:
    with _translate_backbone_errors(source):
        if not quantized:
            return BackboneRunner(_load_torch_network(source, device))
        if runs_on_gpu(source, device):
            network = _load_torch_network(source, device, half_precision=True)
            return BackboneRunner(network, _GPU_THREADS, _GPU_BATCH_SIZE)
        return BackboneRunner(OnnxNetwork(load_onnx_graph(source)), threads)


@contextmanager
def _translate_backbone_errors(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub client, the runtimes and the parsers each raise their own.
        cause = " ".join(str(error).split("\n\t")[:2]).strip().partition("\n")[0]
        raise InputError(f"{source}: cannot run this backbone ({cause})") from error
