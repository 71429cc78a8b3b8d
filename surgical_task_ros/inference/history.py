"""A buffer of a stream's recent features, from which an interval can be taught."""

import secrets
import unicodedata
from collections import deque
from dataclasses import replace

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, to_ns
from surgical_task_ros.core.spans import UNLABELED, Labels, Span
from surgical_task_ros.features.table import Batch, FeatureTable, join_blocks

MAX_TEACHABLE_AGE_S = 60.0
_BUFFER_S = MAX_TEACHABLE_AGE_S + 30  # The encoders need context before the oldest teachable tick.


class FeatureHistory:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._batches: deque[Batch] = deque()
        self._zero_ns = 0
        # A simulator's first stamp is the same in every run.
        self._stream_id = secrets.token_hex(3)

    def add(self, batch: Batch) -> None:
        if not self._batches:
            self._zero_ns = int(batch.stamps_ns[0])
        self._batches.append(batch)
        while batch.stamps_ns[-1] - self._batches[0].stamps_ns[-1] > to_ns(_BUFFER_S):
            self._batches.popleft()

    def label_interval(self, task: str, start_ns: int, end_ns: int) -> FeatureTable:
        """Return the buffered ticks, labeled as `task` in the interval and unlabeled elsewhere.

        An empty `task` means "no task".
        """
        if not self._batches:
            raise InputError("no input has been received yet")
        if task == UNLABELED or "Cc" in map(unicodedata.category, task):
            raise InputError(f"{task!r} is not a valid task name")
        if end_ns <= start_ns:
            raise InputError("the interval must start before it ends")
        stamps_ns = np.concatenate([batch.stamps_ns for batch in self._batches])
        if (
            age_s := (int(stamps_ns[-1]) - start_ns) / NS_PER_S
        ) > MAX_TEACHABLE_AGE_S + self._period_s:
            raise InputError(
                f"the interval starts {age_s:.0f} s ago; "
                f"only the last {MAX_TEACHABLE_AGE_S:.0f} s can be taught"
            )
        name, blocks = (
            f"live_{self._zero_ns // NS_PER_S}_{self._stream_id}",
            join_blocks(self._batches),
        )
        table = FeatureTable(name, self._zero_ns, self._period_s, stamps_ns, blocks, {})
        start_s = max(0, start_ns - self._zero_ns) / NS_PER_S
        end_s = min((end_ns - self._zero_ns) / NS_PER_S, table.duration_s)
        if not table.has_input[Span(start_s, end_s, task).get_tick_slice(table.times_s)].any():
            raise InputError("no tick in the interval has an input")
        spans = [Span(0.0, start_s, UNLABELED), Span(end_s, table.duration_s, UNLABELED)]
        if task:
            spans.append(Span(start_s, end_s, task))
        return replace(table, labels=Labels(tuple(sorted(s for s in spans if s.end_s > s.start_s))))
