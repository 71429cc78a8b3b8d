"""The time of a 5 s query in indexed kinematics of two arms, beside the peers of search.py.

The archives are links to Suturing's trials. Each link's index is copied from its trial's.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import common  # isort: skip

import numpy as np
from search_peers import PEERS, read_standardized_kinematics

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.retrieval.index import (
    RecordingIndex,
    compute_index_keys,
    load_indexes,
    select_index_features,
)
from surgical_task_ros.retrieval.search import Searcher
from surgical_task_ros.storage import cache

KINEMATICS = Path("kinematics/AllGestures")
SOURCE = common.get_data_path("jigsaws/Suturing") / KINEMATICS
START_S, END_S, MATCH_COUNT, CONTEXT = 20, 25, 10, ExecutionContext()


def measure_best_s(function: Callable[[], object]) -> float:
    return min(common.measure_duration_s(function) for _ in range(3))


def link_archive(
    directory: Path, trials: Sequence[RecordingIndex], hours: float
) -> dict[str, RecordingIndex]:
    """Return each link's trial by the link's name."""
    (directory / KINEMATICS).mkdir(parents=True)
    originals, total_s = {}, 0.0
    for trial in cycle(trials):
        if (total_s := total_s + trial.duration_s) > 3600 * hours:
            break
        originals[name := f"Copy{len(originals)}_{trial.name}"] = trial
        (directory / KINEMATICS / f"{name}.txt").symlink_to(SOURCE / f"{trial.name}.txt")
    recordings = open_recordings(directory, ReadConfig())
    features = select_index_features(recordings[0], recordings, None)
    keys = compute_index_keys(recordings, features, None, CONTEXT.device)
    for recording, key in zip(recordings, keys, strict=True):
        cache.put_bytes(key, originals[recording.name].to_bytes())
    return originals


def main(directory: Path) -> None:
    os.environ["SURGICAL_TASK_CACHE"] = str(directory / "cache")
    recordings = open_recordings(sorted(SOURCE.iterdir())[::4], ReadConfig(inputs=("kinematics",)))
    features = select_index_features(recordings[0], recordings, None)
    index_trials = partial(load_indexes, recordings, features, None, CONTEXT)
    indexing_s, trials = common.measure_duration_s(index_trials), index_trials()
    rows = [("indexing an hour", indexing_s * 3600 / sum(t.duration_s for t in trials), "")]

    originals = link_archive(directory / "10", trials, 10)
    indexes, name = list(originals.values()), next(iter(originals))
    search = lambda: Searcher(indexes).find_matches(trials[0], START_S, END_S, MATCH_COUNT)  # noqa: E731
    rows.append(("10 hours, in memory", measure_best_s(search), ""))
    series = read_standardized_kinematics(recordings)
    sequence = np.concatenate([series[trial.name][1] for trial in indexes])
    query = sequence[5 * START_S : 5 * END_S]
    for title, peer in PEERS.items():
        rows.append((f"… {title}", measure_best_s(partial(peer, query, sequence, MATCH_COUNT)), ""))
    search = partial(api.search, directory / "10", name, START_S, END_S)
    rows.append(("10 hours, api.search", measure_best_s(search), ""))

    count = len(link_archive(directory / "100", trials, 100))
    arguments = ("search", directory / "100", "--query", name, "--start", START_S, "--end", END_S)
    runs = [common.measure_command(*arguments, is_cached=True) for _ in range(3)]
    rows.append((f"100 hours in {count} recordings, the command", *min(runs)))
    common.print_table(["", "s", "MB"], [(title, f"{s:.3f}", mb) for title, s, mb in rows])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
