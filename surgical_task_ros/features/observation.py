"""A tick's observation, and a queue for observations that wait for the backbone."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Generic, TypeVar

from surgical_task_ros.core.samples import VIDEO, Array
from surgical_task_ros.features.config import get_block_input

Observation = dict[str, Array]  # Feature blocks by name.
Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class PendingObservation:
    blocks: Observation
    backbone_blocks: Future[Observation]
    max_pending_ticks: int  # How many later ticks may arrive before it must be completed.


class ObservationQueue(Generic[Key]):
    """Releases observations in order. With a `timeout_s`, an overdue one loses its video blocks."""

    def __init__(self, timeout_s: float | None = None) -> None:
        self._timeout_s = timeout_s
        self._items: deque[tuple[Key, Observation | PendingObservation]] = deque()

    def __len__(self) -> int:
        return len(self._items)

    def push(self, key: Key, observation: Observation | PendingObservation) -> None:
        self._items.append((key, observation))

    def pop_ready(self) -> Iterator[tuple[Key, Observation]]:
        """Yield the leading observations that are complete or overdue."""
        while self._items:
            observation = self._items[0][1]
            if (
                isinstance(observation, PendingObservation)
                and not observation.backbone_blocks.done()
                and len(self._items) <= observation.max_pending_ticks + 1
            ):
                return
            yield self._pop(self._timeout_s)

    def pop_all(self, timeout_s: float | None = None) -> Iterator[tuple[Key, Observation]]:
        """Yield every observation, after waiting up to `timeout_s` for each."""
        while self._items:
            yield self._pop(timeout_s)

    def _pop(self, timeout_s: float | None) -> tuple[Key, Observation]:
        key, observation = self._items.popleft()
        if not isinstance(observation, PendingObservation):
            return key, observation
        blocks = observation.blocks
        if wait([observation.backbone_blocks], timeout_s).done:
            return key, observation.backbone_blocks.result() | blocks
        return key, {name: blocks[name] for name in blocks if get_block_input(name) != VIDEO}
