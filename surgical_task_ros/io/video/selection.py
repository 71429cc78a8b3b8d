"""Selections of the frames that a consumer needs, so that the decoder can skip the others.

Only non-reference frames are skipped, so no other frame changes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from surgical_task_ros.core.samples import NS_PER_S, Array, Frame
from surgical_task_ros.core.synchronizer import compute_stale_timeout_s, find_tick_rows

SKIPPED_FAULT = "skipped by the decoder"


@dataclass(frozen=True)
class PreviewSelection:
    """Any frames, at about `rate_hz` or more. Their `yuv` is halved until it fits `max_width`."""

    rate_hz: float
    max_width: int


@dataclass(frozen=True)
class TickSelection:
    """All frames, exactly. Only the pixels of the ticks' frames are expected to be read."""

    rate_hz: float

    def find_required_frames(self, stamps_ns: Sequence[int]) -> list[int]:
        """Return the numbers of the frames that ticks use, if tick 0 is at the first frame."""
        times_ns, period_ns = np.array(stamps_ns) - stamps_ns[0], NS_PER_S / self.rate_hz
        steps_s = np.diff(times_ns) / NS_PER_S
        if ((steps_s < 0) | (steps_s > compute_stale_timeout_s(0))).any():  # Ticks may restart.
            return list(range(len(stamps_ns)))
        return list(find_tick_rows(times_ns, period_ns).tolist())


def restore_skipped_frames(
    frames: Iterator[Frame], decode_all: Callable[[], Iterator[Frame]]
) -> Iterator[Frame]:
    """Yield the frames of `decode_all()`, taking them from `frames`, in which some are skipped.

    A skipped frame is decoded if its pixels are read. After that, or at a corrupt frame, the ticks
    are not the expected ones, so the remaining frames come from `decode_all`.
    """
    is_mispredicted = False

    def decode_pixels(number: int) -> Array:
        nonlocal is_mispredicted
        is_mispredicted = True
        return next(islice(decode_all(), number, None)).pixels()

    for number, frame in enumerate(frames):
        if is_mispredicted or frame.fault not in ("", SKIPPED_FAULT):
            yield from islice(decode_all(), number, None)
            return
        yield Frame(frame.stamp_ns, partial(decode_pixels, number)) if frame.fault else frame
