"""Serialization of nested arrays and plain values to one `.npz` file, without pickle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from surgical_task_ros.core.errors import InputError

StateDict = dict[str, Any]  # Arrays, plain values, and lists and dicts of them.


def save_state_dict(path: Path, state: Mapping[str, Any]) -> None:
    """Write an archive whose entry `tree` is JSON, where `{"$array": NAME}` refers to another entry."""
    arrays: dict[str, Any] = {}

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"array_{len(arrays)}"] = value
        return {"$array": name}

    text = json.dumps(state, default=encode_array)
    with path.open("wb") as file:
        np.savez(file, tree=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_state_dict(path: Path) -> StateDict:
    with path.open("rb") as stream:
        return read_state_dict(stream)


def read_state_dict(stream: BinaryIO) -> StateDict:
    """Return the state dict in `stream`, or raise `ValueError` if the archive is corrupt."""
    try:
        with np.load(stream, allow_pickle=False) as file:
            # NumPy reads only as far as an array's header says, which can skip the CRC.
            if file.zip.testzip() is not None:
                raise ValueError("bad CRC-32")

            def decode_array(value: dict[str, Any]) -> Any:
                return file[value["$array"]] if isinstance(value.get("$array"), str) else value

            return dict(json.loads(file["tree"].tobytes(), object_hook=decode_array))
    except Exception as error:  # zipfile and its codecs raise many types, RuntimeError included.
        raise ValueError(str(error)) from error


def load_finite_state_dict(path: Path) -> StateDict:
    """Load trained parameters. Reject NaN and infinity, which would silently corrupt every result."""
    state = load_state_dict(path)
    if not _is_finite(state):
        raise ValueError("it contains NaN or infinite values")
    return state


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float | np.ndarray) or bool(np.isfinite(value).all())


@contextmanager
def translate_load_errors(path: Path) -> Iterator[None]:
    """Raise the errors of loading a missing or corrupt file as an `InputError` that names `path`."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: missing") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged ({' '.join(str(error).split())})") from error
