"""The recognizer's result for a tick: status, probabilities, boundaries and input faults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Enum, IntEnum

from surgical_task_ros.core.samples import Array


class Status(IntEnum):
    UNKNOWN = 0
    OK = 1
    DEGRADED = 2
    STALE = 3
    UNFAMILIAR = 4
    PAUSED = 5


class FaultCause(Enum):
    """Each value is a message template, in which `input` is the name of the input."""

    UNFAMILIAR = "{input} is unlike the model's recordings"
    DARK = "{input} has no content area: the image is dark"
    SWAPPED = "{input} moves like the model's {other}: are the two arms swapped?"
    MIRRORED = (
        "the arms move like a mirror image of the model's recordings: "
        "for a surgeon of the other handedness, toggle mirror"
    )
    JAW_RANGE = "{input} is far outside the model's angle range: is it in degrees, not radians?"
    FROZEN = "{input} is frozen: its timestamps advance but its values are identical"
    STATIONARY = "{input} has been still for longer than in any training span"
    ROBOT_STATIONARY = (
        "the robot is at rest for longer than in any training span, so no task is active"
    )
    PEDAL = "a pedal is pressed or the operator is away, so open tasks are suspended"
    CAMERA_MOVE = "all tools have moved rigidly, as in a camera move, so open tasks are suspended"

    @property
    def is_stationary(self) -> bool:
        return self in (FaultCause.FROZEN, FaultCause.STATIONARY, FaultCause.ROBOT_STATIONARY)


@dataclass(frozen=True, slots=True)
class Fault:
    """The reason why an input is excluded from a result."""

    input: str  # Empty for a pause, which excludes every input.
    cause: FaultCause
    other_arm: str = ""  # For `SWAPPED`, the arm that it appears to be swapped with.

    def message(self, get_display_name: Callable[[str], str] = str) -> str:
        """Return the message. `get_display_name` maps an input to a name such as its topic."""
        return self.cause.value.format(input=get_display_name(self.input), other=self.other_arm)


class BoundaryKind(IntEnum):
    START = 0
    END = 1


class EndReason(IntEnum):
    NONE = 0  # Of a start.
    COMPLETED = 1
    INTERRUPTED = 2  # The task was still open when recognition stopped.


@dataclass(frozen=True, slots=True)
class Boundary:
    stamp_ns: int  # The time of detection.
    time_ns: int  # The estimated time of occurrence.
    task: str
    kind: BoundaryKind
    confidence: float
    reason: EndReason = EndReason.NONE


@dataclass(frozen=True, slots=True)
class Forecast:
    """What is expected to follow a tick. NaN is unknown. See `msg/TaskForecast.msg`."""

    next_probabilities: Array  # In the order of the model's `task_names`.
    elapsed_s: float = math.nan
    time_remaining_s: float = math.nan
    time_remaining_low_s: float = math.nan
    time_remaining_high_s: float = math.nan
    procedure_remaining_s: float = math.nan


FORECAST_TIMES = tuple(field.name for field in fields(Forecast)[1:])


@dataclass(frozen=True, slots=True)
class Result:
    """The result of one tick. `probabilities` has the order of the model's `task_names`."""

    stamp_ns: int
    status: Status
    probabilities: Array
    current_task: str = ""
    next_task: str = ""
    inputs: tuple[str, ...] = ()
    boundaries: tuple[Boundary, ...] = ()
    faults: tuple[Fault, ...] = ()  # Of the inputs that are present but excluded.
    forecast: Forecast | None = None  # None if the tick has no prediction.

    def get_forecast(self) -> Forecast:
        """Return the forecast, or else one in which every value is unknown."""
        return self.forecast or Forecast(self.probabilities * math.nan)
