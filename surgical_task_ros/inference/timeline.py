"""A recording's results as labels and per-tick arrays."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from surgical_task_ros.core.results import FORECAST_TIMES, Boundary, BoundaryKind, Result, Status
from surgical_task_ros.core.samples import NS_PER_S, Array
from surgical_task_ros.core.spans import (
    NO_TASK,
    TIME_TOLERANCE_S,
    UNLABELED,
    Labels,
    Span,
    find_runs,
)


@dataclass(frozen=True)
class Timeline:
    """The recognition results of one recording. Time without a prediction is labeled `?`.

    A pause is not: the spans that it suspends continue through it.
    """

    tasks: tuple[str, ...]
    zero_ns: int
    labels: Labels
    boundaries: tuple[Boundary, ...]
    times_s: Array  # (ticks,)
    probabilities: Array  # (ticks, tasks)
    statuses: Array  # (ticks,)
    current_tasks: Array  # (ticks,) indices into `tasks`, or NO_TASK
    next_tasks: Array  # (ticks,), likewise
    next_probabilities: Array  # (ticks, tasks)
    forecast_times_s: Array  # (ticks, fields), in the order of `FORECAST_TIMES`
    end_s: float  # The last tick's result is valid until then.

    @classmethod
    def from_results(
        cls,
        results: Iterable[Result],
        tasks: Sequence[str],
        zero_ns: int,
        *,
        backdate: bool = False,
    ) -> "Timeline":
        """Collect `results`. Boundaries are at their detection, or with `backdate` at their onset."""
        task_indices = {"": NO_TASK} | {task: index for index, task in enumerate(tasks)}
        rows, numbers, boundaries = [], array("f"), list[Boundary]()
        get_times_s = attrgetter(*FORECAST_TIMES)
        for result in results:
            indices = task_indices[result.current_task], task_indices[result.next_task]
            rows.append((result.stamp_ns - zero_ns, result.status, *indices))
            forecast = result.get_forecast()
            values = result.probabilities.tolist() + forecast.next_probabilities.tolist()
            numbers.fromlist([*values, *get_times_s(forecast)])
            boundaries += result.boundaries
        offsets_ns, statuses, current_tasks, next_tasks = np.array(rows, np.int64).reshape(-1, 4).T
        times_s = offsets_ns / NS_PER_S
        spans, start_times_s = [], {}
        for boundary in boundaries:
            time_ns = boundary.time_ns if backdate else boundary.stamp_ns
            time_s = max(0, time_ns - zero_ns) / NS_PER_S
            if boundary.kind == BoundaryKind.START:
                start_times_s[boundary.task] = time_s
            else:
                spans.append(Span(start_times_s.pop(boundary.task), time_s, boundary.task))
        is_invalid = np.isin(statuses, (Status.STALE, Status.UNFAMILIAR))
        for start, end in find_runs(is_invalid):
            if is_invalid[start]:
                edges_s = np.maximum(0, times_s[[start, min(end, len(times_s) - 1)]]).tolist()
                spans.append(Span(edges_s[0], edges_s[1], UNLABELED))
        if len(times_s) > 1 and times_s[0] > times_s[1] - times_s[0]:  # The inputs started late.
            spans.append(Span(0.0, float(times_s[0]), UNLABELED))
        labels = Labels(
            tuple(sorted(span for span in spans if span.end_s > span.start_s)), is_predicted=True
        )
        columns = np.frombuffer(numbers, np.float32).reshape(
            -1, 2 * len(tasks) + len(FORECAST_TIMES)
        )
        probabilities, next_probabilities, forecast_times_s = np.hsplit(
            columns, [len(tasks), 2 * len(tasks)]
        )
        # A final STALE result marks the end of the stream, and is not a tick.
        ticks = slice(len(rows) - bool(rows and statuses[-1] == Status.STALE))
        return cls(
            tuple(tasks),
            zero_ns,
            labels,
            tuple(boundaries),
            times_s[ticks],
            probabilities[ticks],
            statuses[ticks],
            current_tasks[ticks],
            next_tasks[ticks],
            next_probabilities[ticks],
            forecast_times_s[ticks],
            float(times_s.max(initial=0)),
        )

    def find_ticks(self, times_s: Array) -> Array:
        """Return the index of the last tick at or before each time, or 0 before the first tick."""
        return np.maximum(0, np.searchsorted(self.times_s, times_s + TIME_TOLERANCE_S, "right") - 1)

    @property
    def mean_probabilities(self) -> dict[str, float]:
        """Each task's probability of occurring in the recording (Quellec et al., section 5.4)."""
        valid_rows = self.probabilities[self.statuses < Status.STALE]
        means = valid_rows.sum(0, dtype=float) / max(1, len(valid_rows))
        return dict(zip(self.tasks, means.tolist(), strict=True))

    @property
    def most_likely_task(self) -> str:
        """The task with the highest mean probability, or an empty string if all are zero."""
        means = self.mean_probabilities
        return max(means, key=means.__getitem__) if any(means.values()) else ""
