"""Perturbations of real recordings that simulate another rig or a fault."""

import tempfile
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from surgical_task_ros.core.samples import NS_PER_S, Frame, Jaw, Pose, Sample, is_jaw, to_ns
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import SampleSource
from surgical_task_ros.io.video.reader import VideoFile
from surgical_task_ros.io.video.writer import write_video

Perturbation = Callable[[SampleSource], Iterator[Sample]]
# Each covers a sixth of the image, at its edge: left, top, width and height as fractions.
PACKET_BOXES = ((0, 0, 1 / 3, 1 / 2), (2 / 3, 1 / 2, 1 / 3, 1 / 2), (3 / 4, 1 / 6, 1 / 4, 2 / 3))


@dataclass(frozen=True, repr=False)
class PerturbedSource:
    source: SampleSource
    perturbation: Perturbation

    def __repr__(self) -> str:
        """Return the cache key of this source."""
        return f"{self.source} {getattr(self.perturbation, '__name__', self.perturbation)}"

    @property
    def files(self) -> tuple[Path, ...]:
        return self.source.files

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source.inputs

    def iter_samples(self) -> Iterator[Sample]:
        return self.perturbation(self.source)


def move_rig(source: SampleSource) -> Iterator[Sample]:
    """Rotate every pose by 10°, and translate it by 2 cm."""
    rotation = Rotation.from_rotvec(np.radians(10) * np.array([1, -2, 2]) / 3)
    matrix, translation_m = rotation.as_matrix(), 0.02 * np.array([2, 2, -1]) / 3
    samples = list(source.iter_samples())
    orientations = iter(
        (
            rotation * Rotation.from_quat([s.orientation for s in samples if isinstance(s, Pose)])
        ).as_quat()
    )
    for s in samples:
        yield (
            replace(s, position=matrix @ s.position + translation_m, orientation=next(orientations))
            if isinstance(s, Pose)
            else s
        )


def resample_with_jitter(source: SampleSource) -> Iterator[Sample]:
    """Resample the kinematics to 100 Hz, with up to 3 ms of jitter."""
    samples, resampled, rng = list(source.iter_samples()), [], np.random.default_rng(0)
    for name in source.inputs:
        input_samples = [s for s in samples if s.input == name]
        source_times_s = np.array([s.stamp_ns / NS_PER_S for s in input_samples])
        times_s = np.arange(0.004, source_times_s[-1] - 0.004, 0.01)
        times_s += rng.uniform(-0.003, 0.003, len(times_s))
        if isinstance(first := input_samples[0], Jaw):
            resampled += [
                Jaw(to_ns(t), first.arm, a)
                for t, a in zip(
                    times_s,
                    np.interp(times_s, source_times_s, [s.angle for s in input_samples]),
                    strict=True,
                )
            ]
        else:
            positions = np.array(
                [
                    np.interp(times_s, source_times_s, axis)
                    for axis in zip(*(s.position for s in input_samples), strict=True)
                ]
            ).T
            orientations = Slerp(
                source_times_s, Rotation.from_quat([s.orientation for s in input_samples])
            )(times_s).as_quat()
            resampled += [
                Pose(to_ns(t), name, p, q, first.frame_id)
                for t, p, q in zip(times_s, positions, orientations, strict=True)
            ]
    return iter(sorted(resampled, key=lambda sample: sample.stamp_ns))


def darken_and_shift(source: SampleSource) -> Iterator[Sample]:
    def get_pixels(frame: Frame) -> np.ndarray:
        image = cv2.convertScaleAbs(frame.pixels(), alpha=0.8)
        rows, columns = (side // 20 for side in image.shape[:2])
        return cv2.copyMakeBorder(
            image[:-rows, :-columns], rows, 0, columns, 0, cv2.BORDER_REPLICATE
        )

    return (Frame(frame.stamp_ns, partial(get_pixels, frame)) for frame in source.iter_samples())


def add_border(source: SampleSource) -> Iterator[Sample]:
    """Yield each image as a 16:9 recorder stores a 4:3 one, with a time stamp, through JPEG."""

    def get_pixels(frame: Frame) -> np.ndarray:
        image = cv2.resize(frame.pixels(), (640, 480), interpolation=cv2.INTER_CUBIC)
        image = cv2.copyMakeBorder(image, 30, 30, 160, 160, cv2.BORDER_CONSTANT)
        cv2.putText(image, f"{frame.stamp_ns // NS_PER_S} s", (10, 40), 0, 0.8, (255,) * 3, 2)
        return cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_COLOR)

    return (Frame(frame.stamp_ns, partial(get_pixels, frame)) for frame in source.iter_samples())


def cap_lens(source: SampleSource) -> Iterator[Sample]:
    """Yield sensor noise in place of each image."""
    rng = np.random.default_rng(0)
    for frame in source.iter_samples():
        yield Frame.of(frame.stamp_ns, rng.normal(8, 4, (250, 250, 3)).clip(0).astype(np.uint8))


def transcode(source: SampleSource) -> Iterator[Sample]:
    """Yield the video as H.264 at 400×300 and 25 Hz, by nearest-frame resampling."""
    frames = (
        Frame.of(
            round(frame.stamp_ns * 25 / NS_PER_S) * NS_PER_S // 25,
            cv2.resize(frame.pixels(), (400, 300)),
        )
        for index, frame in enumerate(source.iter_samples())
        if index % 6 != 3
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_video(path := Path(temporary_directory, "recoded.mp4"), frames, 25)
        yield from VideoFile(path).iter_samples()


def add_packet(box: tuple[float, float, float, float], source: SampleSource) -> Iterator[Sample]:
    """Overlay a white packet with printed lines, and reduce the exposure as a camera would."""

    def get_pixels(frame: Frame) -> np.ndarray:
        image = cv2.convertScaleAbs(frame.pixels(), alpha=0.85)
        left, top, width, height = (np.tile(image.shape[1::-1], 2) * box).astype(int)
        packet = image[top : top + height, left : left + width]
        packet[:] = 235
        for row in range(height // 12, height, height // 6):
            packet[row : row + height // 60, width // 10 : -width // 10] = (150, 120, 110)
        return image

    return (Frame(frame.stamp_ns, partial(get_pixels, frame)) for frame in source.iter_samples())


def swap_arms(source: SampleSource) -> Iterator[Sample]:
    other_arm = {"PSM1": "PSM2", "PSM2": "PSM1"}
    return (replace(sample, arm=other_arm[sample.arm]) for sample in source.iter_samples())


def convert_jaws_to_degrees(table: FeatureTable) -> FeatureTable:
    """Simulate jaw topics in degrees. The file readers would reject such samples."""
    blocks = {name: np.degrees(v) if is_jaw(name) else v for name, v in table.blocks.items()}
    return replace(table, blocks=blocks)


def freeze_inputs(
    names: Container[str], from_s: float, has_noise: bool, source: SampleSource
) -> Iterator[Sample]:
    """Yield the samples. From `from_s` on, inputs in `names` repeat their last one, restamped."""
    rng, last_samples = np.random.default_rng(0), {}
    for sample in source.iter_samples():
        if sample.stamp_ns < from_s * NS_PER_S or sample.input not in names:
            last_samples[sample.input] = sample
            yield sample
        else:
            frozen = replace(last_samples[sample.input], stamp_ns=sample.stamp_ns)
            yield _add_noise(frozen, rng) if has_noise else frozen


def _add_noise(sample: Sample, rng: np.random.Generator) -> Sample:
    """Add Gaussian noise of 0.1 mm, about 5 mrad, or 4 gray levels."""
    if isinstance(sample, Jaw):
        return replace(sample, angle=rng.normal(sample.angle, 0.005))
    if isinstance(sample, Pose):
        position, orientation = (
            rng.normal(sample.position, 1e-4),
            rng.normal(sample.orientation, 0.002),
        )
        return replace(sample, position=position, orientation=orientation)

    def get_pixels() -> np.ndarray:
        image = sample.pixels()
        noise = cv2.randn(np.empty(image.shape, np.int16), (0, 0, 0), (4, 4, 4))
        return cv2.add(image, noise, dtype=cv2.CV_8U)

    return Frame(sample.stamp_ns, get_pixels)
