from pathlib import Path

import numpy as np

from surgical_task_ros.api.options import CommonOptions
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.io.opening import open_single_recording

ROOT = Path(__file__).parents[2]
STORED = ROOT / "test" / "stored" / "format_1"
STORED_FORMAT_2 = STORED.with_name("format_2")


def open_recording(path, **options):
    return open_single_recording(path, CommonOptions(**options).to_read_config())


def compute_accuracy(timeline, video):
    true = read_labels(video.with_suffix(".csv"))
    tasks = sorted(true.tasks | timeline.labels.tasks)
    predicted, expected = (
        labels.get_current_indices(timeline.times_s, tasks) for labels in (timeline.labels, true)
    )
    return np.mean(predicted == expected)


class Probabilities(list):
    """Equal within 1e-4, which is how closely batches and single ticks must agree."""

    def __eq__(self, other):
        return len(self) == len(other) and np.allclose(self, other, rtol=0, atol=1e-4)


def summarize_results(results):
    return [(r.stamp_ns, r.status, r.current_task, Probabilities(r.probabilities)) for r in results]


def read_files(directory):
    """Return the contents of every file that is not hidden, by path."""
    files = (path for path in directory.rglob("*") if path.is_file() and "/." not in str(path))
    return {path: path.read_bytes() for path in files}
