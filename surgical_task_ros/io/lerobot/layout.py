"""The file layout and episode metadata of a LeRobot dataset."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.storage.filesystem import open_utf8_alias

INFO_PATH = "meta/info.json"
STATE_KEY, IMAGE_KEY_PREFIX = "observation.state", "observation.images."
SUBTASK_KEY = "subtask"
# Keys that an export adds to each episode's metadata, so that a recording round-trips.
RECORDING_KEY, SURGEON_KEY, FRAME_IDS_KEY = "recording", "surgeon", "frame_ids"
SPAN_INDEX_KEY = "span_index"  # Only in an episode of one span: its number in the recording.
ATTRIBUTES_KEY = "label_columns"  # JSON: [first frame, task, {title: text}] for each span.


@dataclass(frozen=True)
class Episode:
    root: Path
    info: Mapping[str, Any]
    metadata: Mapping[str, Any]

    @property
    def index(self) -> int:
        return int(self.metadata["episode_index"])

    @property
    def name(self) -> str:
        name = Path(self.metadata.get(RECORDING_KEY) or f"episode_{self.index:06}").name
        span_index = self.metadata.get(SPAN_INDEX_KEY)
        return name if span_index is None else f"{name}_{span_index:03}"

    @property
    def data_path(self) -> Path:
        return self._format_path("data_path", "data")

    def get_video_path(self, key: str) -> Path:
        return self._format_path("video_path", f"videos/{key}", video_key=key)

    def get_video_range_s(self, key: str) -> tuple[float, float] | None:
        """Return the episode's (start, end) in its video file, which episodes share in format 3."""
        start_s = self.metadata.get(f"videos/{key}/from_timestamp")
        return None if start_s is None else (start_s, self.metadata[f"videos/{key}/to_timestamp"])

    def _format_path(self, template_key: str, prefix: str, **fields: str) -> Path:
        relative_path = Path(
            self.info[template_key].format(
                episode_index=self.index,
                episode_chunk=self.index // self.info.get("chunks_size", 1000),
                chunk_index=self.metadata.get(f"{prefix}/chunk_index"),
                file_index=self.metadata.get(f"{prefix}/file_index"),
                **fields,
            )
        )
        if relative_path.is_absolute() or ".." in relative_path.parts:
            raise InputError(f"{self.root / INFO_PATH}: {relative_path} is outside the dataset")
        return self.root / relative_path


def is_lerobot_dataset(directory: Path) -> bool:
    return (directory / INFO_PATH).is_file() and b"codebase_version" in (
        directory / INFO_PATH
    ).read_bytes()


def require_pyarrow(source: object) -> None:
    if find_spec("pyarrow") is None:
        raise InputError(f"{source}: LeRobot datasets need PyArrow: install the extra [lerobot]")


@contextmanager
def translate_dataset_errors(path: Path) -> Iterator[None]:
    """Raise the errors of a malformed dataset, including PyArrow's, as `InputError`."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path}: a file is missing ({error})") from error
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{path}: not in LeRobot's format ({error!r})") from error


def read_episodes(root: Path) -> list[Episode]:
    require_pyarrow(root)
    from pyarrow import parquet

    with translate_dataset_errors(root / "meta"):
        info = json.loads((root / INFO_PATH).read_bytes())
        if not (version := str(info["codebase_version"])).startswith(("v2", "v3")):
            raise InputError(
                f"{root / INFO_PATH}: format {version}, but only v2 and v3 are supported"
            )
        rows = read_json_lines(root / "meta/episodes.jsonl") if version.startswith("v2") else []
        for file in sorted(root.glob("meta/episodes/*/*.parquet")):
            with open_utf8_alias(file.parent) as directory:
                table = parquet.ParquetFile(directory / file.name)
                names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
                rows += table.read(names).to_pylist()
        return sorted(
            (Episode(root, info, metadata) for metadata in rows), key=lambda episode: episode.index
        )


def read_json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def read_episode_columns(file: Path, episode_index: int, names: list[str]) -> dict[str, list[Any]]:
    """Return the columns `names` and `frame_index` of one episode, sorted by frame."""
    from pyarrow import parquet

    with translate_dataset_errors(file), open_utf8_alias(file.parent) as directory:
        table = parquet.read_table(
            directory / file.name,
            columns=[*names, "frame_index"],
            filters=[("episode_index", "=", episode_index)],
        )
        return dict(table.sort_by("frame_index").to_pydict())
