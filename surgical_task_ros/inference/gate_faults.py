"""Detection of faults in the gate's input: a stalled subscriber, and conflicting publishers."""

import math

_MAX_DRAIN_S = 0.3  # How long the middleware may take to deliver its backlog after a stall.
_CONFLICT_TIMEOUT_S = 1.0  # Five times the recognizer's longest interval between messages.


class StallDetector:
    """Measures the stalls of a loop that polls at least every `period_s`.

    Message timestamps cannot replace this. A stopped process also stamps their reception late,
    and the publisher's system clock may differ from this machine's.
    """

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._polled_s = math.inf
        self._delay_s, self._drained_s = 0.0, -math.inf

    def update(self, now_s: float) -> float:
        """Return the queueing delay to assume for the messages taken just before `now_s`."""
        stall_s, self._polled_s = now_s - self._polled_s - self._period_s, now_s
        if now_s >= self._drained_s:
            self._delay_s = 0.0
        if stall_s > 0:
            self._delay_s = max(self._delay_s, stall_s)
            self._drained_s = max(self._drained_s, now_s + min(stall_s, _MAX_DRAIN_S))
        return self._delay_s


class ConflictDetector:
    """Each publisher numbers its own messages, so those of two are not consecutive.

    The publisher count alone would include an inactive recognizer, and a killed one until its
    lease expires. It decides only where the middleware gives no sequence numbers.
    """

    def __init__(self) -> None:
        self._next_sequence_number: int | None = None
        self._conflict_s = -math.inf

    def update(self, sequence_number: int | None, publisher_count: int, now_s: float) -> None:
        """Call this for every message."""
        is_consecutive = sequence_number is not None and (
            sequence_number == self._next_sequence_number
        )
        if publisher_count > 1 and not is_consecutive:
            self._conflict_s = now_s
        self._next_sequence_number = None if sequence_number is None else sequence_number + 1

    def has_conflict(self, now_s: float) -> bool:
        return now_s - self._conflict_s < _CONFLICT_TIMEOUT_S
