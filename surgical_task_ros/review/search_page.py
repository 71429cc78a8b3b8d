"""Writer of the page that plays a query and its matches. It contains only those intervals."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.options import PathLike
from surgical_task_ros.core.samples import VIDEO
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.retrieval.search import Match
from surgical_task_ros.storage.outputs import RESULTS_MARKER, SEARCH_FILES, SEARCH_PAGE, OutputKind

_INDEX_FILE, _ASSET_DIRECTORY = "index.html", "search"
_SOURCE_DIRECTORY = Path(__file__).with_name("page")
_SOURCE_PAGE = "search.html"
_ASSETS = ("d3.min.js", "d3.LICENSE.txt", "text.js", "match_grid.js", "search.js", "style.css")
_MAX_CLIP_WIDTH = 480


def get_search_outputs(directory: PathLike | None) -> dict[Path, OutputKind]:
    if directory is None:
        return {}
    return {
        Path(directory, _INDEX_FILE): SEARCH_PAGE,
        Path(directory, _ASSET_DIRECTORY): SEARCH_FILES,
    }


def write_search_page(
    directory: Path,
    stage: Callable[[Path], Path],
    clips: Sequence[Match],
    recordings: Mapping[str, Recording],
    context: ExecutionContext,
) -> None:
    """Write the page of `clips`: the query, and then its matches."""
    (asset_directory := stage(directory / _ASSET_DIRECTORY)).mkdir()
    (asset_directory / RESULTS_MARKER).touch()
    shutil.copyfile(_SOURCE_DIRECTORY / _SOURCE_PAGE, stage(directory / _INDEX_FILE))
    for name in _ASSETS:
        shutil.copyfile(_SOURCE_DIRECTORY / name, asset_directory / name)
    clips_by_name: dict[str, dict[int, Match]] = {}
    for rank, clip in enumerate(clips):
        clips_by_name.setdefault(clip.recording, {})[rank] = clip
    jobs = [(recordings[name], ranked) for name, ranked in clips_by_name.items()]
    write = partial(_write_clips, asset_directory.absolute())
    futures = replace(context, scheduler="").submit_all(write, jobs, "writing clips")
    tiles = dict(tile for future in futures for tile in future.result())
    script = f"const CLIPS = {json.dumps([tiles[rank] for rank in sorted(tiles)])};\n"
    (asset_directory / "data.js").write_text(script)


def _write_clips(
    directory: Path, job: tuple[Recording, Mapping[int, Match]]
) -> list[tuple[int, dict[str, object]]]:
    """Write one recording's videos, and return each clip's rank and its data for the page."""
    # A search without a page does not need these imports.
    from surgical_task_ros.review.media import CURVE_RATE_HZ, compute_motion, write_clips
    from surgical_task_ros.review.page_data import scale_curve

    recording, clips = job
    if has_video := VIDEO in recording.inputs:
        intervals = {directory / f"{r}.mp4": (c.start_s, c.end_s) for r, c in clips.items()}
        write_clips(recording, intervals, _MAX_CLIP_WIDTH)
    curves = [(name, scale_curve(values)) for name, values in compute_motion(recording).curves]
    tiles = []
    for rank, clip in clips.items():
        steps = slice(int(clip.start_s * CURVE_RATE_HZ), int(clip.end_s * CURVE_RATE_HZ) + 1)
        tile = {
            "name": clip.recording,
            "start": clip.start_s,
            "end": clip.end_s,
            "distance": clip.distance if rank else None,
            "alignment": clip.alignment_s,
            "video": f"{_ASSET_DIRECTORY}/{rank}.mp4" if has_video else None,
            "curves": [{"name": name, "values": v[steps].round(2).tolist()} for name, v in curves],
        }
        tiles.append((rank, dict[str, object](tile)))
    return tiles
