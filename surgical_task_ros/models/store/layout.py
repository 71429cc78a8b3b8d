"""The file names in a model directory."""

from pathlib import Path

PARAMS_FILE, MODEL_FILE = "params.yaml", "model.npz"


def is_model_directory(path: Path) -> bool:
    return (path / PARAMS_FILE).exists() or (path / MODEL_FILE).exists()
