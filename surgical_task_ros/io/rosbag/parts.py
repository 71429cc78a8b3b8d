"""Grouping of storage files into bags. Bag libraries are slow to import, so imports are lazy."""

import re
from collections.abc import Iterable
from pathlib import Path

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.core.spans import sort_naturally
from surgical_task_ros.io.video.reader import is_video_file

_ROSBAG2_SUFFIX = r"\.(?:mcap|db3)(?:\.zstd)?"
_ROSBAG2_TIMESTAMP = r"_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
_BAG_FILE = re.compile(
    rf"(?P<stem>.+?)(?:_(?P<index>\d+))?(?:{_ROSBAG2_SUFFIX}|\.bag(?:\.active)?)"
)
# Since Lyrical. The stem is the directory's name without a timestamp, and the time is the part's.
_INDEX_FIRST_FILE = re.compile(
    rf"(?P<index>0|[1-9]\d*)_(?P<stem>.+)(?P<time>{_ROSBAG2_TIMESTAMP}){_ROSBAG2_SUFFIX}"
)
_ROS1_TIMESTAMP = re.compile(r"_?\d{4}(-\d\d){5}$")  # Differs between the parts of a ROS 1 bag.
_DEFAULT_ROSBAG2_NAME = re.compile(f"rosbag2{_ROSBAG2_TIMESTAMP}")
_MAX_SPLIT_GAP_NS = NS_PER_S
_METADATA = "metadata.yaml"


def is_bag_file(path: Path) -> bool:
    return bool(_BAG_FILE.fullmatch(path.name))


def get_bag_name(parts: list[Path]) -> str:
    if len(parts) > 1 and (match := _INDEX_FIRST_FILE.fullmatch(parts[0].name)):
        return match["stem"] + (match["time"] if match["stem"] == "rosbag2" else "")
    match = _BAG_FILE.fullmatch(parts[0].name)
    assert match
    keeps_index = len(parts) == 1 and match["index"]
    return f"{match['stem']}_{match['index']}" if keeps_index else match["stem"]


def is_bag_directory(directory: Path) -> bool:
    """Return whether `directory` has bag metadata, or else one bag's parts and no other recording."""
    files = list(filter(is_bag_file, directory.iterdir()))
    if (directory / _METADATA).exists():
        return bool(files) or b"rosbag2" in (directory / _METADATA).read_bytes()
    bags = group_bag_parts(files)
    others = (path.is_dir() or is_video_file(path) for path in directory.glob("[!.]*"))
    if len(bags) != 1 or ".bag" in bags[0][0].suffixes or any(others):
        return False
    _, index = _parse_part_name(bags[0][0])
    return index == 0 or (index is not None and _is_named_after_directory(bags[0][0]))


def group_bag_parts(files: Iterable[Path]) -> list[list[Path]]:
    """Return each bag's ordered parts. `trial_0` and `trial_1` are one bag only if contiguous."""
    by_name = {_get_sort_name(file): file for file in files}
    bags: list[list[Path]] = []
    for name in sort_naturally(by_name):
        by_name.pop(f"{name}.zstd", None)  # A copy, or its compression was interrupted.
        if name not in by_name:
            continue
        if bags and _is_continuation(bags[-1][-1], by_name[name]):
            bags[-1].append(by_name[name])
        else:
            bags.append([by_name[name]])
    return bags


def _get_sort_name(file: Path) -> str:
    """Return the file's name with the part's index last, so that a bag's parts sort together."""
    if match := _INDEX_FIRST_FILE.fullmatch(file.name):
        return f"{match['stem']}{match['time']}_{match['index']}{file.name[match.end('time') :]}"
    return file.name


def _is_named_after_directory(file: Path) -> bool:
    stem, _ = _parse_part_name(file)
    return bool(re.fullmatch(f"{re.escape(stem)}({_ROSBAG2_TIMESTAMP})?", file.parent.name))


def _parse_part_name(file: Path) -> tuple[str, int | None]:
    """Return the bag's stem and the part's index."""
    match = _INDEX_FIRST_FILE.fullmatch(file.name) or _BAG_FILE.fullmatch(file.name)
    assert match
    return _ROS1_TIMESTAMP.sub("", match["stem"]), int(match["index"]) if match["index"] else None


def _is_continuation(previous: Path, current: Path) -> bool:
    (stem, previous_index), (current_stem, index) = map(_parse_part_name, (previous, current))
    if stem != current_stem or previous_index is None or index is None or index <= previous_index:
        return False
    is_rosbag2_directory = _is_named_after_directory(previous) and ".bag" not in previous.suffixes
    if is_rosbag2_directory or _DEFAULT_ROSBAG2_NAME.fullmatch(stem):
        return True
    if index != previous_index + 1:
        return False
    from surgical_task_ros.io.rosbag.storage import read_time_range_ns

    try:
        previous_ns, current_ns = read_time_range_ns(previous), read_time_range_ns(current)
    except (InputError, OSError):
        return False
    if not (previous_ns and current_ns):
        return False
    return (
        previous_ns[0] < current_ns[0] and abs(current_ns[0] - previous_ns[1]) <= _MAX_SPLIT_GAP_NS
    )


def resolve_listed_file(index_path: Path, listed_path: str) -> Path:
    """Return `listed_path` as a sibling of `index_path`: recorders list paths on their host."""
    if Path(listed_path).name in ("", ".."):
        raise InputError(f"{index_path}: {listed_path!r} names nothing inside its directory")
    return index_path.with_name(Path(listed_path).name)


def find_bag_parts(path: Path) -> tuple[list[Path], list[str]]:
    """Return the storage files of a bag directory or single-file bag, and warnings."""
    import yaml

    from surgical_task_ros.io.rosbag.storage import translate_bag_errors

    if path.is_file():
        return [path], []
    parts = [part for bag in group_bag_parts(filter(is_bag_file, path.iterdir())) for part in bag]
    metadata_path = path / _METADATA
    if not (metadata_path.exists() and metadata_path.stat().st_size):
        return parts, [f"interrupted or truncated bag, with no {_METADATA}: reading what is intact"]
    with translate_bag_errors(metadata_path):
        metadata = yaml.safe_load(metadata_path.read_bytes())["rosbag2_bagfile_information"]
        listed = [
            resolve_listed_file(metadata_path, name) for name in metadata["relative_file_paths"]
        ]
    for file in listed:
        if not file.exists():
            raise InputError(f"{file}: missing, though {_METADATA} lists it")
    names = {file.name.removesuffix(".zstd") for file in listed}
    unlisted = ", ".join(
        part.name for part in parts if part.name.removesuffix(".zstd") not in names
    )
    return listed, [f"{_METADATA} does not list {unlisted}: not read"] if unlisted else []
