"""Confinement of paths in network requests to a root directory, including symbolic links."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.assembly import get_kinematics_path
from surgical_task_ros.io.discovery import find_recordings
from surgical_task_ros.io.metadata import find_metadata_files, get_metadata_path
from surgical_task_ros.io.recording import ReadConfig


def confine_path(root: Path, requested_path: str, root_name: str) -> Path:
    """Return `root / requested_path`, after checking that nothing under it leaves `root`."""
    if "\0" in requested_path:
        raise InputError(f"{requested_path!r}: not a path")
    path = Path(os.path.normpath(root / requested_path))
    _check_inside_root(root, [path], root_name, set())
    return path


def confine_recordings(
    root: Path, requested_paths: Sequence[str], config: ReadConfig
) -> list[Path]:
    """Return `confine_path` of each path, and also check sidecar files such as kinematics."""
    if not requested_paths:
        raise InputError("the goal names no recording")
    paths = [confine_path(root, path, "data_root") for path in requested_paths]
    for entry in find_recordings(paths, config).entries:
        if trial := entry.trial:
            videos = filter(None, map(trial.find_video, ("capture1", "capture2")))
            files = [*videos, trial.kinematics_path, get_metadata_path(trial.root)]
        else:
            files = [entry.path, get_kinematics_path(entry.path), *find_metadata_files([entry])]
            files += [Path(f"{entry.path}{suffix}") for suffix in ("-wal", "-journal")]
        _check_inside_root(root, filter(os.path.lexists, files), "data_root", set())
    return paths


def _check_inside_root(
    root: Path, paths: Iterable[Path], root_name: str, visited: set[Path]
) -> None:
    for path in paths:
        real_path = Path(os.path.realpath(path))
        if not real_path.is_relative_to(root):
            raise InputError(f"{path}: is outside {root_name}, or links to a path outside it")
        if real_path.is_dir() and real_path not in visited:
            visited.add(real_path)
            _check_inside_root(root, path.iterdir(), root_name, visited)
