"""Matching of the names that users write, in tables and on files, to recordings."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from surgical_task_ros.core.spans import normalize_name
from surgical_task_ros.core.text import escape_undecodable
from surgical_task_ros.io.video.reader import VIDEO_SUFFIXES

Item = TypeVar("Item")
_EXTENSIONS = "|".join(suffix[1:] for suffix in VIDEO_SUFFIXES) + "|bag|mcap|db3|txt|eaf"
_SUFFIX = re.compile(
    rf"(_capture[12])?\.({_EXTENSIONS}|kinematics\.csv|bag\.active)$", re.IGNORECASE
)


def get_recording_stem(file_name: str) -> str:
    """Return the recording name of a file: no known suffix, and undecodable bytes escaped."""
    return _SUFFIX.sub("", escape_undecodable(file_name))


def has_recording_suffix(text: str) -> bool:
    return bool(_SUFFIX.search(text))


def find_file(directory: Path, stem: str, suffix: str) -> Path:
    """Return the path of `stem` with `suffix` in any case, or as given if there is no such file."""
    path = directory / f"{stem}{suffix}"
    with suppress(OSError):  # `directory` is missing, or cannot be listed.
        if not path.exists():
            names = _index_file_names(directory, directory.stat().st_mtime_ns)
            candidates = names.get(path.name.lower(), ())
            return next((directory / name for name in candidates if name.startswith(stem)), path)
    return path


@lru_cache(maxsize=32)
def _index_file_names(directory: Path, _modified_ns: int) -> dict[str, list[str]]:
    """Return the names in `directory` by their lowercase form."""
    index: dict[str, list[str]] = {}
    for name in sorted(path.name for path in directory.iterdir()):
        index.setdefault(name.lower(), []).append(name)
    return index


def _split_name(text: str) -> tuple[list[str], str]:
    """Return the directories and the stem of a path with either separator."""
    *directories, file_name = re.split(r"[/\\]", text.rstrip("/\\"))
    return directories, get_recording_stem(file_name)


@lru_cache(maxsize=8192)
def _normalize_stem(stem: str) -> str:
    # Spreadsheets drop leading zeros, and annotation tools replace spaces with `_`.
    return str(int(stem)) if stem.isdecimal() else re.sub(r"[\s_]+", "_", normalize_name(stem))


@lru_cache(maxsize=16)
def _list_stems(directory: Path, _modified_ns: int) -> frozenset[str]:
    return frozenset(get_recording_stem(path.name) for path in directory.iterdir())


@dataclass(frozen=True)
class RecordingMatcher:
    name: str
    path: Path

    def matches(self, text: str) -> bool:
        """Return whether `text` names it, ignoring suffix, directories, case and leading zeros."""
        if text == self.name:
            return True
        directories, stem = _split_name(text)
        # A recording that is named after its directory also matches `DIRECTORY/FILE`.
        has_same_parent = directories[-1:] == [escape_undecodable(self.path.parent.name)]
        if has_same_parent and stem == get_recording_stem(self.path.name):
            return not self.path.is_dir() or self.name == stem
        return stem == self.name or (
            _normalize_stem(stem) == _normalize_stem(self.name) and not self.has_sibling(stem)
        )

    def select_by_directory(self, texts: list[str]) -> list[str]:
        """Return those of the matching `texts` in its directory, if they name several directories."""
        parents = {text: "".join(_split_name(text)[0][-1:]) for text in texts}
        if len(set(parents.values()) - {""}) < 2:
            return texts
        parent_name = escape_undecodable(self.path.parent.name)
        if parent_name not in parents.values():
            return []
        return [text for text in texts if parents[text] in ("", parent_name)]

    def has_sibling(self, name: str) -> bool:
        """Return whether the recording's directory has an entry with exactly the stem of `name`."""
        directory = self.path.parent
        stems = _list_stems(directory, directory.stat().st_mtime_ns)
        return get_recording_stem(Path(name).name) in stems


def select_one_per_directory(matchers: Iterable[RecordingMatcher]) -> list[RecordingMatcher]:
    """Return enough of `matchers` to test `has_sibling` for all of them."""
    return list({matcher.path.parent: matcher for matcher in matchers}.values())


class NameIndex(Generic[Item]):
    """Finds the items whose text names a recording, without testing every text."""

    def __init__(self, named_items: Iterable[tuple[str, Item]]) -> None:
        self._entries: dict[str, list[tuple[int, str, Item]]] = {}
        for order, (text, item) in enumerate(named_items):
            for key in {text, _normalize_stem(_split_name(text)[1])}:
                self._entries.setdefault(key, []).append((order, text, item))

    def find_items(self, matcher: RecordingMatcher) -> list[Item]:
        """Return the items that `matcher` matches, in their original order."""
        stems = matcher.name, get_recording_stem(matcher.path.name)
        matches = {
            order: item
            for key in (matcher.name, *map(_normalize_stem, stems))
            for order, text, item in self._entries.get(key, ())
            if matcher.matches(text)
        }
        return [matches[order] for order in sorted(matches)]
