"""Synthetic kinematics, and transforms of them that are independent of the package's own."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from surgical_task_ros.core.samples import NS_PER_S, Pose, Signal, to_ns
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, PUSH, Operation

OPERATION = Operation(9, 1)
PUSH_SPAN = next(span for span in OPERATION.labels.spans if span.task == PUSH)
MID_PUSH_NS = to_ns((PUSH_SPAN.start_s + PUSH_SPAN.end_s) / 2)


def simulate_kinematics(operation=OPERATION):
    return [sample for sample in operation.iter_samples() if sample.input != "video"]


def park_tools(samples, start_ns, duration_s):
    """Return `samples` with an interval inserted in which the tools hold still, up to 20 µm."""
    before = [sample for sample in samples if sample.stamp_ns < start_ns]
    last_samples = {sample.input: sample for sample in before}.values()
    rng, parked = np.random.default_rng(0), []
    for index in range(1, round(30 * duration_s) + 1):
        for sample in last_samples:
            held = replace(sample, stamp_ns=sample.stamp_ns + index * NS_PER_S // 30)
            if isinstance(held, Pose):
                held = replace(held, position=tuple(held.position + rng.normal(0, 2e-5, 3)))
            parked.append(held)
    after = [replace(s, stamp_ns=s.stamp_ns + to_ns(duration_s)) for s in samples[len(before) :]]
    return [*before, *parked, *after]


def move_camera(samples, start_ns, duration_s):
    """Yield `samples` with all poses moved rigidly by 1 cm and 3°, from `start_ns` on."""
    for sample in samples:
        fraction = np.clip((sample.stamp_ns - start_ns) / NS_PER_S / duration_s, 0, 1)
        if isinstance(sample, Pose) and fraction:
            rotation = Rotation.from_rotvec([0, 3 * fraction, 0], degrees=True)
            position = rotation.apply(sample.position) + fraction * np.array([0.006, 0.008, 0])
            orientation = (rotation * Rotation.from_quat(sample.orientation)).as_quat()
            sample = replace(sample, position=tuple(position), orientation=tuple(orientation))
        yield sample


def reflect_kinematics(samples, plane_m=0.0, axis=0):
    """Yield the motion of a left-handed surgeon, reflected in the plane at `plane_m` on `axis`."""
    normal = np.eye(3)[axis]
    reflection = np.eye(3) - 2 * np.outer(normal, normal)
    for sample in samples:
        sample = replace(sample, arm={"PSM1": "PSM2", "PSM2": "PSM1"}[sample.arm])
        if isinstance(sample, Pose):
            position = tuple(reflection @ sample.position + 2 * plane_m * normal)
            matrix = reflection @ Rotation.from_quat(sample.orientation).as_matrix() @ reflection
            orientation = tuple(Rotation.from_matrix(matrix).as_quat())
            sample = replace(sample, position=position, orientation=orientation)
        yield sample


def record_with_force(directory, seed):
    """Write motion with two tasks that only a signal shows, and return the path and the samples.

    The signal has an offset of a hundred times its range, in a unit that makes both tiny.
    """
    rng, operation = np.random.default_rng(seed), Operation(seed, 2)
    edges_s = np.r_[0, rng.uniform(2, 5, 20).cumsum()]
    edges_s = [*edges_s[edges_s < operation.duration_s - 2].tolist(), operation.duration_s]
    spans = [Span(*pair, ("soft", "hard")[i % 2]) for i, pair in enumerate(pairwise(edges_s))]
    samples = []
    for sample in simulate_kinematics(operation):
        samples.append(sample)
        if sample.input == "PSM2/jaw":
            is_hard = (np.searchsorted(edges_s, sample.stamp_ns / NS_PER_S, "right") - 1) % 2
            value = 1e-4 * float(100 + is_hard + rng.normal(0, 0.1))
            samples.append(Signal(sample.stamp_ns, "force", value))
    path = directory / f"{seed}.kinematics.csv"
    write_kinematics(path, (*INPUTS[1:], "signal:force"), samples)
    write_labels(directory / f"{seed}.csv", Labels(tuple(spans)))
    return path, samples
