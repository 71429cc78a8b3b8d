"""Discovery of the recordings under the paths that a user gives."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import KINEMATICS, SIGNALS, VIDEO
from surgical_task_ros.core.spans import sort_naturally
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.io.annotations.discovery import check_label_names, check_label_paths
from surgical_task_ros.io.kinematics.jigsaws import JigsawsTrial
from surgical_task_ros.io.kinematics.table import KINEMATICS_SUFFIX
from surgical_task_ros.io.lerobot.layout import Episode, is_lerobot_dataset, read_episodes
from surgical_task_ros.io.names import RecordingMatcher
from surgical_task_ros.io.recording import Crop, ReadConfig
from surgical_task_ros.io.rosbag.parts import (
    get_bag_name,
    group_bag_parts,
    is_bag_directory,
    is_bag_file,
)
from surgical_task_ros.io.topics import parse_arms
from surgical_task_ros.io.units import Units
from surgical_task_ros.io.video.image_sequence import list_numbered_images
from surgical_task_ros.io.video.reader import is_video_file
from surgical_task_ros.storage.outputs import RESULTS_MARKER

MAX_VIDEO_LAG_S = 60


@dataclass(frozen=True)
class RecordingEntry:
    """A recording that has been discovered but not opened."""

    name: str
    path: Path
    trial: JigsawsTrial | None = None
    parts: tuple[Path, ...] = ()  # The files of a split bag that has no dedicated directory.
    episode: Episode | None = None

    @property
    def directory(self) -> Path:
        """The directory that is searched for its labels and `recordings.csv`."""
        return self.trial.root if self.trial else self.path if self.episode else self.path.parent


@dataclass(frozen=True)
class DiscoveryResult:
    entries: list[RecordingEntry]
    loose_files: list[Path]  # Every file directly inside a directory that was searched.


def find_recordings(paths: Iterable[Path], config: ReadConfig) -> DiscoveryResult:
    """Return the recordings under `paths`, with unique names, in natural order."""
    _validate_config(config)
    entries: dict[object, RecordingEntry] = {}
    loose_files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 (keeps symbolic links)
        if not (path_entries := list(_iter_entries(absolute_path, set(), loose_files))):
            raise InputError(f"{path}: neither a recording nor a directory of recordings")
        for entry in path_entries:
            entries.setdefault(entry.trial or (entry.path, entry.name), entry)
    by_name: dict[str, RecordingEntry] = {}
    for entry in _rename_duplicates(list(entries.values())):
        if not entry.name.isascii():
            entry = replace(entry, name=escape_undecodable(entry.name))
        if (duplicate := by_name.setdefault(entry.name, entry)) is not entry:
            raise InputError(f"{entry.path}: has the same name as {duplicate.path}; rename one")
    check_label_paths(config.labels, len(by_name))
    check_label_names(config.labels, [RecordingMatcher(e.name, e.path) for e in by_name.values()])
    return DiscoveryResult([by_name[name] for name in sort_naturally(by_name)], loose_files)


def _rename_duplicates(entries: list[RecordingEntry]) -> Iterator[RecordingEntry]:
    """Name same-named recordings after their directories, relative to the common ancestor."""
    directories_by_name: dict[str, list[Path]] = {}
    for entry in entries:
        directories_by_name.setdefault(entry.name, []).append(entry.directory)
    entry_counts = Counter(entry.directory for entry in entries)
    for entry in entries:
        directories = directories_by_name[entry.name]
        if len(directories) == 1 or len(set(directories)) < len(directories):
            yield entry
            continue
        prefix = entry.directory.relative_to(os.path.commonpath(directories)).parts
        is_only_entry = prefix and entry_counts[entry.directory] == 1
        yield replace(entry, name="_".join(prefix if is_only_entry else (*prefix, entry.name)))


def _validate_config(config: ReadConfig) -> None:
    if unknown := set(config.inputs) - {VIDEO, KINEMATICS, SIGNALS}:
        raise InputError(
            f"inputs {', '.join(unknown)}: choose from {VIDEO}, {KINEMATICS} and {SIGNALS}"
        )
    for name, fps in (("fps", config.fps), ("label fps", config.label_fps)):
        if fps is not None and not 0 < fps < math.inf:
            raise InputError(f"{name} {fps}: must be above 0")
    if not abs(config.video_lag_s or 0) <= MAX_VIDEO_LAG_S:
        raise InputError(f"video lag {config.video_lag_s}: must be within {MAX_VIDEO_LAG_S} s")
    Crop.parse(config.crop)
    Units.parse(config.units)
    parse_arms(config.arms)


def _iter_entries(
    path: Path, visited: set[Path], loose_files: list[Path]
) -> Iterator[RecordingEntry]:
    """Yield the recordings under `path`, and extend `visited` and `loose_files`."""
    if not path.is_dir():
        yield from _iter_file_entries(path)
    elif (path / RESULTS_MARKER).exists() or path.resolve() in visited:
        return
    elif is_lerobot_dataset(path):
        for episode in read_episodes(path):
            yield RecordingEntry(episode.name, path, episode=episode)
    elif is_dvrk_session(path) or is_bag_directory(path) or _is_image_sequence(path):
        yield RecordingEntry(path.name, path)
    else:
        visited.add(path.resolve())
        children = [child for child in sorted(path.iterdir()) if not child.name.startswith(".")]
        files = [child for child in children if not child.is_dir()]
        loose_files += files
        for parts in group_bag_parts(filter(is_bag_file, files)):
            yield RecordingEntry(get_bag_name(parts), parts[0], parts=tuple(parts))
        siblings, file_set = _index_by_name(children), set(files)
        for child in children:
            if child not in file_set:
                yield from _iter_entries(child, visited, loose_files)
            elif not is_bag_file(child):
                yield from _iter_file_entries(child, siblings)


def _index_by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Return `paths` by their stems and by their names."""
    index: dict[str, list[Path]] = {}
    for path in paths:
        for name in {path.stem, path.name}:
            index.setdefault(name, []).append(path)
    return index


def _iter_file_entries(
    path: Path, siblings: dict[str, list[Path]] | None = None
) -> Iterator[RecordingEntry]:
    """`siblings` is `_index_by_name` of the directory, if that has been listed."""
    if trial := JigsawsTrial.from_path(path):
        if (file := trial.find_video() or trial.kinematics_path).exists():
            yield RecordingEntry(trial.name, file, trial)
    elif is_bag_file(path):
        yield RecordingEntry(get_bag_name([path]), path)
    elif is_video_file(path):
        yield RecordingEntry(path.stem, path)
    elif path.name.lower().endswith(KINEMATICS_SUFFIX):
        name = path.name[: -len(KINEMATICS_SUFFIX)]
        candidates = (siblings or _index_by_name(sorted(path.parent.iterdir()))).get(name, ())
        videos = (item for item in candidates if is_video_file(item) or _is_image_sequence(item))
        yield RecordingEntry(name, next(videos, path))


def is_dvrk_session(directory: Path) -> bool:
    index_path = directory / "index.json"
    return index_path.is_file() and b"dvrk_data:index" in index_path.read_bytes()


def _is_image_sequence(directory: Path) -> bool:
    if not directory.is_dir() or len(list_numbered_images(directory)) < 2:
        return False
    # Images next to videos, bags or subdirectories are thumbnails.
    return not any(
        is_video_file(path) or is_bag_file(path) or (path.is_dir() and path.name[0] != ".")
        for path in directory.iterdir()
    )
