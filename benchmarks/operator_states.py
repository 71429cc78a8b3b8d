"""Camera moves and a left-handed surgeon, simulated in one held-out recording for forecast.py."""

import math

import common  # noqa: F401  Puts `support` on the path.  # isort: skip

import numpy as np
from support.motion import move_camera, park_tools, reflect_kinematics

from surgical_task_ros.core.results import FaultCause, Result, Status
from surgical_task_ros.core.samples import NS_PER_S, Pose
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction, score_predictions
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model

MOVE_S = 2.0


def flag_mirrored(results: list[Result]) -> list[bool]:
    return [any(f.cause == FaultCause.MIRRORED for f in result.faults) for result in results]


def measure_operator_states(
    model: Model, recording: Recording, table: FeatureTable
) -> dict[str, float]:
    """Return percentages of the recording's ticks, and delays in seconds."""
    samples = list(recording.iter_samples())
    unaltered = list(Recognizer(model).replay(table))
    start_ns = samples[0].stamp_ns + 10 * NS_PER_S
    parked = park_tools([s for s in samples if s.stamp_ns < start_ns], start_ns, MOVE_S + 1)
    moved = Recognizer(model).run(move_camera(parked, start_ns + NS_PER_S // 2, MOVE_S))
    paused_ns = next((r.stamp_ns for r in moved if r.status == Status.PAUSED), math.inf)

    # The plane is midway between the arms, across the axis on which their shafts differ most.
    first, second = model.mean_poses.values()
    axis = int(abs(first[1] - second[1]).argmax())
    plane_m = float(np.mean([s.position[axis] for s in samples if isinstance(s, Pose)]))
    left_handed = list(reflect_kinematics(samples, plane_m, axis))
    is_flagged = flag_mirrored(list(Recognizer(model).run(left_handed)))
    restored = Timeline.from_results(
        Recognizer(model, mirror=True).run(left_handed), model.task_names, table.zero_ns
    )
    prediction = RecordingPrediction(table, "", restored.labels)
    return {
        "unaltered, PAUSED": 100 * np.mean([r.status == Status.PAUSED for r in unaltered]),
        "unaltered, taken for mirrored": 100 * np.mean(flag_mirrored(unaltered)),
        "camera move, median delay_s": (paused_ns - start_ns) / NS_PER_S - 0.5,
        "mirrored, flagged": 100 * np.mean(is_flagged),
        "mirrored, median delay_s": (
            is_flagged.index(True) * table.period_s if any(is_flagged) else math.inf
        ),
        "mirrored, accuracy with mirror": score_predictions([prediction])["accuracy"],
    }
