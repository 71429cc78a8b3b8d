"""A disk cache. Each key is a digest of an entry's inputs and of the software that computed it."""

import hashlib
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import platformdirs

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.storage.eviction import Evictor
from surgical_task_ros.storage.schema import create_converter
from surgical_task_ros.storage.serialization import (
    read_state_dict,
    save_state_dict,
    translate_load_errors,
)

Value = TypeVar("Value")
_CONVERTER = create_converter()  # Field names can be keys: every cache key depends on the code.
_get_evictor = cache(Evictor)
_CHECKSUM_SIZE = 64  # SHA-256 in hexadecimal.
_LIBRARIES = (
    *("av", "faiss-cpu", "mcap", "numba", "numpy", "onnxruntime", "pillow", "PyWavelets"),
    *("rosbags", "rosbags-image", "scikit-learn", "scipy", "timm", "torch", "transformers"),
    *(f"opencv-{kind}python{ui}" for kind in ("", "contrib-") for ui in ("", "-headless")),
)


def get_cache_directory() -> Path:
    return Path(
        os.environ.get("SURGICAL_TASK_CACHE") or platformdirs.user_cache_dir("surgical_task_ros")
    )


@cache
def _compute_software_digest() -> str:
    """Return a digest of this package's source, and of the Python and library versions."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [
        (name, package.version) for name in _LIBRARIES for package in distributions(name=name)
    ]
    digest = hashlib.sha256(repr((sys.version, versions)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def compute_key(*parts: object) -> str:
    return hashlib.sha256(repr((_compute_software_digest(), parts)).encode()).hexdigest()[:32]


def get(key: str, value_type: type[Value]) -> Value | None:
    """Return the cached value, or None if the entry is missing or its checksum does not match."""
    with suppress(InputError), translate_load_errors(Path(key)):
        if archive := get_bytes(key):
            return _CONVERTER.structure(read_state_dict(io.BytesIO(archive))["value"], value_type)
    return None


def get_bytes(key: str) -> memoryview | None:
    """Return the cached bytes, or None if the entry is missing or its checksum does not match."""
    with suppress(OSError):
        content = memoryview((path := get_cache_directory() / f"{key}.npz").read_bytes())
        with suppress(OSError):  # The cache may be read-only.
            os.utime(path)
        if content[-_CHECKSUM_SIZE:] == _compute_checksum(key, data := content[:-_CHECKSUM_SIZE]):
            return data
    return None


def put(key: str, value: object) -> None:
    """Store `value` as an `.npz` archive followed by its checksum. Write errors are ignored."""
    state = {"value": _CONVERTER.unstructure(value)}
    _write_entry(key, lambda path: save_state_dict(path, state))


def put_bytes(key: str, data: bytes) -> None:
    """Store `data` as it is, for entries that are too many to parse as archives."""
    _write_entry(key, lambda path: path.write_bytes(data))


def _write_entry(key: str, write: Callable[[Path], object]) -> None:
    directory = get_cache_directory()
    temporary_path = directory / f".{uuid4().hex}.tmp"
    with suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        try:
            write(temporary_path)
            with temporary_path.open("r+b") as file:
                file.write(_compute_checksum(key, file.read()))
                byte_count = file.tell()
            temporary_path.replace(directory / f"{key}.npz")
            _get_evictor(directory).record_write(byte_count)
        finally:
            temporary_path.unlink(missing_ok=True)


def _compute_checksum(key: str, archive: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(archive)
    return digest.hexdigest().encode()
