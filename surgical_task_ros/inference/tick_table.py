"""The table that `recognize --ticks` writes."""

import math
from collections.abc import Iterator
from pathlib import Path

from surgical_task_ros.core.results import FORECAST_TIMES, Status
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.io.tables import write_table


def write_tick_table(path: Path, timeline: Timeline) -> None:
    """Write a CSV file with a row for each tick. An unknown value is an empty cell."""
    write_table(path, _iter_rows(timeline))


def _iter_rows(timeline: Timeline) -> Iterator[list[object]]:
    tasks, names = timeline.tasks, [*timeline.tasks, ""]
    order = [1, 2, 3, 0, 4]  # The time remaining is first.
    yield [
        *("time_s", "status", "current_task", "next_task"),
        *(FORECAST_TIMES[index] for index in order),
        *(f"next:{task}" for task in tasks),
        *(f"probability:{task}" for task in tasks),
    ]
    for tick, time_s in enumerate(timeline.times_s.tolist()):
        times_s = timeline.forecast_times_s[tick, order].tolist()
        probabilities = [*timeline.next_probabilities[tick], *timeline.probabilities[tick]]
        yield [
            round(time_s, 6),
            Status(timeline.statuses[tick]).name,
            names[timeline.current_tasks[tick]],
            names[timeline.next_tasks[tick]],
            *("" if math.isnan(value_s) else round(value_s, 3) for value_s in times_s),
            *("" if math.isnan(value) else round(float(value), 6) for value in probabilities),
        ]
