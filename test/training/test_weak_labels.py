"""Training from clip labels, which have no times."""

import numpy as np
import pytest

from surgical_task_ros import api
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.core.spans import Labels
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, PULL, Operation


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_clip_labels_alone_localize_a_task(held_out_video, tmp_path, method):
    for seed in range(1, 5):
        operation = Operation(seed, 3)
        samples = [sample for sample in operation.iter_samples() if sample.input != "video"]
        for start_s in range(0, int(operation.duration_s) - 6, 3):
            clip = [
                s for s in samples if start_s * NS_PER_S <= s.stamp_ns < (start_s + 6) * NS_PER_S
            ]
            write_kinematics(tmp_path / f"{seed}_{start_s}.kinematics.csv", INPUTS[1:], clip)
            tasks = {operation.get_task_at(start_s + tenth / 10) for tenth in range(60)} & {PULL}
            write_labels(tmp_path / f"{seed}_{start_s}.csv", Labels(clip_tasks=tuple(tasks)))
    timeline = api.recognize(api.train(tmp_path, method=method), held_out_video)
    (pull,) = (s for s in read_labels(held_out_video.with_suffix(".csv")).spans if s.task == PULL)
    outside_s = np.maximum(pull.start_s - timeline.times_s, timeline.times_s - pull.end_s)
    # Ticks within half a clip of the task are in the same clips, so they are indistinguishable.
    assert timeline.probabilities[outside_s < 0].mean() > 0.5
    distant_probabilities = timeline.probabilities[outside_s > 3]
    assert distant_probabilities.mean() < {"quellec": 0.1, "learned": 0.2}[method]
    # Without localization (`whole-clip`), `learned` has a maximum of 0.92 and an IoU of 0.32.
    assert distant_probabilities.max() < 0.5
    predicted, expected = (
        timeline.labels.get_active_mask(timeline.times_s, [PULL])[:, 0],
        outside_s < 0,
    )
    assert (predicted & expected).sum() / (predicted | expected).sum() > 0.5
    assert not predicted[outside_s > 3].any()


def test_whole_clip_mode_labels_every_tick_with_the_clip_tasks(operations, tmp_path):
    for index in range(1, 5):
        write_labels(tmp_path / f"synthetic_{index}.csv", Labels(clip_tasks=("ab"[index % 2],)))
    model = api.train(
        operations, method="quellec", inputs="kinematics", labels=tmp_path, weak_labels="whole-clip"
    )
    archive = model.archives[model.tasks[0].archive]
    is_odd_recording = np.isin(
        np.array(archive.recordings)[archive.recording], ["synthetic_1", "synthetic_3"]
    )
    assert np.array_equal(archive.active, np.c_[~is_odd_recording, is_odd_recording])
