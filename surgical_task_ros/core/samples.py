"""Sensor samples and input names. Timestamps are integer nanoseconds."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import mul
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Component = Any  # Of a vector: a float, or an array with that component of many vectors.

VIDEO = "video"
KINEMATICS = "kinematics"
SIGNALS = "signals"
PAUSE = "pause"
_SIGNAL_PREFIX = "signal:"
NS_PER_S = 1_000_000_000
_MIN_SUBSAMPLED_HEIGHT = 240
# In any unit. Like NaN, a larger value would corrupt running means permanently.
MAX_MAGNITUDE = 1e9


def to_ns(seconds: float) -> int:
    return round(seconds * NS_PER_S)


def get_jaw_input(arm: str) -> str:
    """Return the input name of the jaw of `arm`."""
    return f"{arm}/jaw"


def is_jaw(name: str) -> bool:
    return name.endswith("/jaw")


def get_signal_input(channel: str) -> str:
    return _SIGNAL_PREFIX + channel


def get_signal_channel(name: str) -> str:
    return name.removeprefix(_SIGNAL_PREFIX)


def is_signal(name: str) -> bool:
    return name.startswith(_SIGNAL_PREFIX)


def is_scalar(name: str) -> bool:
    """Return whether the input `name` is a jaw or a signal, each of which is one number."""
    return is_jaw(name) or is_signal(name)


def filter_arms(inputs: Iterable[str]) -> list[str]:
    return [name for name in inputs if name != VIDEO and not is_scalar(name)]


def list_primary_inputs(inputs: Collection[str]) -> list[str]:
    """Return the arms, or without any the signals. The other numeric inputs cannot identify a task."""
    return filter_arms(inputs) or list(filter(is_signal, inputs))


def get_modality(name: str) -> str:
    """Return `VIDEO`, `KINEMATICS` or `SIGNALS` for an input name."""
    return VIDEO if name == VIDEO else SIGNALS if is_signal(name) else KINEMATICS


def get_row_stride(height: int) -> int:
    """Return the row subsampling factor that loses nothing for low-resolution features."""
    return height // _MIN_SUBSAMPLED_HEIGHT if height >= 3 * _MIN_SUBSAMPLED_HEIGHT else 1


@dataclass(frozen=True, slots=True)
class YuvImage:
    """A planar YUV 4:2:0 image in limited range, with even width and height."""

    data: Array  # (height × 3 / 2, width): the Y, U and V planes, concatenated.
    colorspace: int = 5  # FFmpeg's AVColorSpace. 5 is BT.601, which OpenCV produces.

    @property
    def planes(self) -> tuple[Array, Array, Array]:
        """Views of the luma plane, and of the two chroma planes at half resolution."""
        height, width = len(self.data) * 2 // 3, self.data.shape[1]
        u_plane, v_plane = self.data[height:].reshape(2, height // 2, width // 2)
        return self.data[:height], u_plane, v_plane


@dataclass(frozen=True, slots=True)
class Frame:
    """A lazily decoded image: `pixels()` returns (height, width, 3) uint8 BGR. Most are not decoded."""

    stamp_ns: int
    pixels: Callable[[], Array]
    subsampled_pixels: Callable[[], Array] | None = None  # A fast path for `get_subsampled_rows`.
    fault: str = ""  # Why it cannot be decoded, if that is known in advance.
    yuv: Callable[[], YuvImage] | None = None  # Returns a new copy; cheaper than `pixels`.
    is_content_area: bool = False  # The user has chosen this region, so none is detected.

    @classmethod
    def of(cls, stamp_ns: int, bgr: Array) -> "Frame":
        return cls(stamp_ns, lambda: bgr)

    def get_subsampled_rows(self) -> Array:
        """Return the image with its rows subsampled by `get_row_stride`."""
        if self.subsampled_pixels:
            return self.subsampled_pixels()
        image = self.pixels()
        return image[:: get_row_stride(len(image))]

    @property
    def input(self) -> str:
        return VIDEO

    @property
    def is_valid(self) -> bool:
        return not self.fault


@dataclass(frozen=True, slots=True)
class Pose:
    """A tool tip's position in meters and quaternion (x, y, z, w). `frame_id` is empty if unknown."""

    stamp_ns: int
    arm: str
    position: Sequence[float]
    orientation: Sequence[float]
    frame_id: str = ""

    @property
    def input(self) -> str:
        return self.arm

    @property
    def is_valid(self) -> bool:
        return (
            math.hypot(*self.position) < MAX_MAGNITUDE
            and 1e-6 < math.hypot(*self.orientation) < math.inf
        )


@dataclass(frozen=True, slots=True)
class Jaw:
    """A tool's jaw angle, in radians."""

    stamp_ns: int
    arm: str
    angle: float

    @property
    def input(self) -> str:
        return get_jaw_input(self.arm)

    @property
    def is_valid(self) -> bool:
        return abs(self.angle) < MAX_MAGNITUDE

    @property
    def value(self) -> float:
        return self.angle


@dataclass(frozen=True, slots=True)
class Signal:
    """One channel of a numeric signal, in any unit."""

    stamp_ns: int
    name: str
    value: float

    @property
    def input(self) -> str:
        return get_signal_input(self.name)

    @property
    def is_valid(self) -> bool:
        return abs(self.value) < MAX_MAGNITUDE


@dataclass(frozen=True, slots=True)
class Pause:
    """The start or end of a pause by `source`, such as a pedal. Any active source pauses."""

    stamp_ns: int
    source: str
    is_active: bool

    @property
    def input(self) -> str:
        return PAUSE

    @property
    def is_valid(self) -> bool:
        return True


Sample = Frame | Pose | Jaw | Signal | Pause


def compute_rotation_axes(quaternion: Iterable[Component]) -> list[list[Component]]:
    """Return the tool's x, y and z axes, for a quaternion of any sign and norm."""
    x, y, z, w = quaternion
    s = 2 / (x * x + y * y + z * z + w * w)
    return [
        [1 - s * (y * y + z * z), s * (x * y + z * w), s * (x * z - y * w)],
        [s * (x * y - z * w), 1 - s * (x * x + z * z), s * (y * z + x * w)],
        [s * (x * z + y * w), s * (y * z - x * w), 1 - s * (x * x + y * y)],
    ]


def unwrap_quaternions(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Yield the samples, with each quaternion negated if that is closer to its arm's previous one."""
    previous_quaternions: dict[str, Sequence[float]] = {}
    for sample in samples:
        if isinstance(sample, Pose):
            quaternion = sample.orientation
            previous = previous_quaternions.get(sample.arm, quaternion)
            if sum(map(mul, quaternion, previous)) < 0:
                sample = replace(sample, orientation=[-component for component in quaternion])
            previous_quaternions[sample.arm] = sample.orientation
        yield sample
