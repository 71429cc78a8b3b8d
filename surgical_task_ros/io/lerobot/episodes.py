"""Conversion of a recording to episodes: frames, states, actions and subtasks at one rate."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from surgical_task_ros.core.errors import InputError, logger
from surgical_task_ros.core.samples import (
    VIDEO,
    Array,
    Frame,
    Jaw,
    Pose,
    Sample,
    Signal,
    filter_arms,
    get_signal_channel,
    is_jaw,
    is_signal,
    to_ns,
)
from surgical_task_ros.core.spans import UNLABELED, Labels, Span, get_forward_fill_indices
from surgical_task_ros.core.synchronizer import compute_stale_timeout_s
from surgical_task_ros.io.lerobot.layout import IMAGE_KEY_PREFIX, STATE_KEY
from surgical_task_ros.io.probe import StreamInfo, get_duration_s, probe_streams
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.resampling import (
    list_tick_times_s,
    resample_kinematics,
    resample_recording,
)
from surgical_task_ros.io.video.writer import write_video

CAMERA_KEY = f"{IMAGE_KEY_PREFIX}endoscope"
_POSE_NAMES = [f"position.{axis}" for axis in "xyz"] + [f"orientation.{axis}" for axis in "xyzw"]
_SAMPLED_PIXELS = np.s_[::40, ::40, ::-1]  # Of one frame per second, for the RGB statistics.


@dataclass(frozen=True)
class EpisodeData:
    name: str
    surgeon: str
    frame_ids: Mapping[str, str]
    is_predicted: bool
    video_path: Path | None  # The episodes of one recording share a file.
    video_offset: int  # The index of its first frame in that file.
    subtasks: Sequence[str]  # One per frame. Empty for no task.
    # State and action, (frames, dimensions), and the camera's sampled pixels, (pixels, 3, 1, 1).
    features: Mapping[str, Array]
    attributes: Sequence[tuple[int, str, dict[str, str]]]  # As in `ATTRIBUTES_KEY`.
    span: Span | None = None  # The one that it consists of, if any.


def get_state_names(inputs: Sequence[str]) -> list[str]:
    """Return the name of each dimension of the state, as in the Open-H datasets."""
    names = []
    for name in inputs:
        arm = name.partition("/")[0].lower()
        if is_signal(name):
            names.append(get_signal_channel(name))
        elif is_jaw(name):
            names.append(f"{arm}_jaw")
        elif name != VIDEO:
            names += [f"{arm}_pose.{field}" for field in _POSE_NAMES]
    return names


def build_episodes(
    fps: int, size: tuple[int, int], by_span: bool, job: tuple[Recording, Path]
) -> list[EpisodeData]:
    """Return a recording's episode, or one for each span, and write the video at (width, height).

    `job` is the recording and the video's path. Gaps in an input are forward-filled.
    """
    recording, video_path = job
    streams = probe_streams(recording)
    labels = recording.read_labels(get_duration_s(streams)) or Labels()
    times_s = np.array(list_tick_times_s(streams, fps))
    spans = [(span, span.get_tick_slice(times_s)) for span in labels.task_spans]
    if by_span and (count := sum(ticks.start == ticks.stop for _, ticks in spans)):
        logger.warning("%s: skipped %d spans that contain no frame", recording.name, count)
    spans = [(span, ticks) for span, ticks in spans if ticks.start < ticks.stop]
    parts = spans if by_span else [(None, slice(0, len(times_s)))]
    is_exported, is_sampled = np.zeros((2, len(times_s)), bool)
    for _, ticks in parts:
        is_exported[ticks] = is_sampled[ticks.start : ticks.stop : fps] = True
    subtasks, pixels, features = _read_frames(job, streams, fps, size, is_exported, is_sampled)
    if not by_span and any(a.end_s > b.start_s + 1 / fps for a, b in pairwise(labels.task_spans)):
        logger.warning(
            "%s: where tasks overlap, a frame has only the task that started last", recording.name
        )
    frame_ids, episodes = _read_frame_ids(recording), []
    for span, ticks in parts:
        episode_features = {key: values[ticks] for key, values in features.items()}
        if pixels:
            sampled = range(ticks.start, ticks.stop, fps)
            episode_features[CAMERA_KEY] = np.concatenate([pixels[index] for index in sampled])
        attributes = [
            (span_ticks.start - ticks.start, labeled.task, dict(labeled.attributes))
            for labeled, span_ticks in ([(span, ticks)] if span else spans)
            if labeled.attributes
        ]
        episodes.append(
            EpisodeData(
                recording.name,
                recording.surgeon,
                frame_ids,
                span.is_predicted if span else labels.is_predicted or bool(labels.predicted_spans),
                video_path if pixels else None,
                int(is_exported[: ticks.start].sum()),
                [span.task] * (ticks.stop - ticks.start) if span else subtasks,
                episode_features,
                attributes,
                span,
            )
        )
    return episodes


def _read_frame_ids(recording: Recording) -> dict[str, str]:
    poses = (next(recording.iter_samples([arm]), None) for arm in filter_arms(recording.inputs))
    return {pose.arm: pose.frame_id for pose in poses if isinstance(pose, Pose)}


def _read_frames(
    job: tuple[Recording, Path],
    streams: list[StreamInfo],
    fps: int,
    size: tuple[int, int],
    is_exported: Array,
    is_sampled: Array,
) -> tuple[list[str], dict[int, Array], dict[str, Array]]:
    """Write the exported frames. Return all subtasks, the sampled pixels, and the state and action."""
    (recording, video_path), subtasks, pixels = job, [], {}
    tracks: dict[str, list[Sample | None]] = {
        name: [] for name in recording.inputs if name != VIDEO
    }
    incomplete_tick_count = 0

    def iter_images() -> Iterator[Array]:
        nonlocal incomplete_tick_count
        frame, image = None, np.zeros((*size[::-1], 3), np.uint8)
        for index, tick in enumerate(resample_recording(recording, streams, fps)):
            subtasks.append(UNLABELED if tick.task is None else tick.task)
            for name, track in tracks.items():
                track.append(tick.samples.get(name))
            frame = tick.samples.get(VIDEO, frame)
            if is_exported[index]:
                incomplete_tick_count += len(tick.samples) < len(recording.inputs)
                if isinstance(frame, Frame):
                    import cv2

                    image = np.asarray(
                        cv2.resize(frame.pixels(), size, interpolation=cv2.INTER_AREA)
                    )
                if is_sampled[index] and VIDEO in recording.inputs:
                    pixels[index] = image[_SAMPLED_PIXELS].reshape(-1, 3, 1, 1) / np.float32(255)
                yield image

    if VIDEO in recording.inputs and is_exported.any():
        frames = (Frame.of(to_ns(index / fps), image) for index, image in enumerate(iter_images()))
        write_video(video_path, frames, fps, for_dataset=True)
    else:
        deque(iter_images(), 0)
    features = {}
    if tracks:
        states = {name: _compute_states(recording, name, track) for name, track in tracks.items()}
        features[STATE_KEY] = np.hstack(list(states.values()))
        if arm_states := {name: state for name, state in states.items() if not is_signal(name)}:
            features["action"] = np.hstack(_compute_actions(recording, arm_states, fps))
    if incomplete_tick_count > fps:
        logger.warning(
            "%s: an input is missing for %.0f s; its last value is repeated",
            recording.name,
            incomplete_tick_count / fps,
        )
    return subtasks, pixels, features


def _to_vector(sample: Sample) -> list[float]:
    assert isinstance(sample, Pose | Jaw | Signal)
    return [*sample.position, *sample.orientation] if isinstance(sample, Pose) else [sample.value]


def _compute_states(recording: Recording, name: str, track: Sequence[Sample | None]) -> Array:
    """Return one input's forward-filled values, (frames, 7) for a pose and else (frames, 1)."""
    is_present = np.array([sample is not None for sample in track])
    if not is_present.any():
        raise InputError(f"{recording.path}: has no valid sample of {name}")
    values = np.array([_to_vector(sample) for sample in track if sample], np.float32)
    return np.asarray(values[is_present.cumsum()[get_forward_fill_indices(is_present)] - 1])


def _compute_actions(recording: Recording, states: Mapping[str, Array], fps: int) -> list[Array]:
    """Return, for each input and frame, the setpoint if there is one, and else the next state."""
    setpoints = (
        recording.mirror.apply(sample) if recording.is_mirrored else sample
        for source in recording.setpoint_sources
        for sample in source.iter_samples()
        if sample.is_valid
    )
    max_distances_s = dict.fromkeys(states, compute_stale_timeout_s(1 / fps))
    tracks, actions = resample_kinematics(recording, setpoints, fps, max_distances_s), []
    for name, state in states.items():
        action = np.vstack([state[1:], state[-1:]])
        for index, setpoint in enumerate(islice(tracks[name], len(state))):
            if setpoint:
                action[index] = _to_vector(setpoint)
        if not is_jaw(name):  # An action's quaternion takes the sign of the state's.
            dot_products = (action[:, 3:] * state[:, 3:]).sum(1, keepdims=True)
            action[:, 3:] *= np.where(dot_products < 0, -1, 1)
        actions.append(action)
    return actions
