"""The forms in which a user names a backbone, and the files that each form refers to.

A source is a Hugging Face name, a directory, an ONNX file, or `ARCHITECTURE:FILE` for the
checkpoint of a timm architecture. `,size=PIXELS` and `,blocks=COUNT` may follow the first two.
"""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.config import BACKBONE, DEFAULT_BACKBONE, FeatureConfig

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
PREPROCESSOR_CONFIG = "preprocessor_config.json"
ONNX_FILE = "network.onnx"  # In a model's directory.
REDUCTION_ERROR = "size and blocks apply only to a vision transformer in the transformers format"
_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


@dataclass(frozen=True)
class Checkpoint:
    architecture: str  # A timm model name.
    path: Path


@dataclass(frozen=True)
class Reduction:
    """Makes a vision transformer faster. 0 keeps its own value."""

    size: int = 0  # Of the square input, in pixels.
    block_count: int = 0  # The later blocks are removed.


def split_reduction(source: str) -> tuple[str, Reduction]:
    """Return `source` without its `size` and `blocks`, and those."""
    match = re.fullmatch(r"(.+?)((?:, ?(?:size|blocks)=[1-9]\d{0,3})+)", source)
    if not match or Path(source).exists():
        return source, Reduction()
    values = dict(re.findall(r"(\w+)=(\d+)", match[2]))
    return match[1], Reduction(int(values.get("size", 0)), int(values.get("blocks", 0)))


def parse_checkpoint(source: str) -> Checkpoint | None:
    """Return the parts of `ARCHITECTURE:FILE`, or None for any other form."""
    match = re.fullmatch(r"([\w.-]+):(.+)", source)
    if not match or Path(source).exists():
        return None
    return Checkpoint(match[1], Path(match[2]).expanduser())


def is_onnx_file(source: str) -> bool:
    return Path(source).suffix.lower() == ".onnx" and not Path(source).is_dir()


def use_backbone(config: FeatureConfig, source: str) -> FeatureConfig:
    """Return `config` with the video features of `source`, or of the default if it is empty."""
    base, _ = split_reduction(source := source or DEFAULT_BACKBONE)
    if base != source and (is_onnx_file(base) or parse_checkpoint(base)):
        raise InputError(f"{source}: {REDUCTION_ERROR}")
    source = _normalize_source(base) + source.removeprefix(base)
    return replace(config, video=BACKBONE, backbone=source, quantized=True)


def _normalize_source(source: str) -> str:
    """Return `source` with an absolute path, or raise `InputError` if it names no usable file."""
    path = Path(source)
    if checkpoint := parse_checkpoint(source):
        return f"{checkpoint.architecture}:{_require_file(checkpoint.path)}"
    if is_onnx_file(source):
        return str(_require_file(path))
    if path.name == WEIGHTS_FILE and path.with_name(CONFIG_FILE).exists():
        path = path.parent
    if path.is_dir():
        return str(path.resolve())
    if path.is_file() or path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        raise InputError(
            f"{source}: a checkpoint needs its timm architecture, "
            f"as in --backbone vit_base_patch16_224:{source}"
        )
    return source


def list_local_files(source: str) -> list[Path]:
    """Return the files that determine a local backbone, or none for a Hugging Face name."""
    source, _ = split_reduction(source)
    path = checkpoint.path if (checkpoint := parse_checkpoint(source)) else Path(source)
    if path.is_dir():
        return sorted(path.glob("*.*"))
    if not path.is_file():
        return []
    # ONNX exporters name a graph's external weights after it.
    siblings = sorted(path.parent.iterdir())
    return [f for f in siblings if f.name.startswith(path.stem) or f.name == PREPROCESSOR_CONFIG]


def read_preprocessor_config(directory: Path) -> dict[str, Any]:
    file = directory / PREPROCESSOR_CONFIG
    config = json.loads(file.read_bytes()) if file.exists() else {}
    return {key: value for key, value in config.items() if value is not None}


def _require_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path}: no such backbone file")
    return path.absolute()  # Not resolved: the hub's cache links to files that have no suffix.
