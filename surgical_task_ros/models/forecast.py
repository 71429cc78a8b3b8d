"""Forecasts from the archives: how long the current task will last, and which task follows.

Each entry's recording and time give, with that recording's labels, how long its task had lasted and
how long it went on. These are regressed on the entry's vector and its elapsed time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.core.spans import TIME_TOLERANCE_S, sort_naturally
from surgical_task_ros.models.archive import Archive, Query, sample_rows
from surgical_task_ros.models.kernel_regression import KernelRegression, QuantileTable
from surgical_task_ros.models.recording_info import RecordingInfo

_MAX_ENTRIES = 400  # For each task. It bounds the time per tick.
_MIN_RECORDINGS = 3  # With fewer, spans are held out instead of recordings.
_ELAPSED_WEIGHT = 0.2  # Of the log elapsed time, where the vectors have a total variance of 1.
_ELAPSED_OFFSET = 0.3  # Added to the elapsed time before its logarithm, in median durations.
# For the median and the 10th and 90th percentiles. The interval is widened, because the encoder was
# trained on the entries whose errors calibrate it.
_QUANTILE_LEVELS = (0.5, 0.08, 0.92)


@dataclass(frozen=True)
class ForecastData:
    """The parts of a model from which forecasts are fitted."""

    tasks: Sequence[str]  # Those that are reported.
    task_archives: Sequence[Archive]  # One for each of `tasks`.
    all_archives: Sequence[Archive]
    recordings: Mapping[str, RecordingInfo]
    period_s: float
    has_phases: bool


class Forecaster:
    """Fits a regression for each task and view on its first use. The task None is "no task"."""

    def __init__(self, data: ForecastData) -> None:
        self._data = data
        self._regressions: dict[tuple[int | None, tuple[str, ...]], _TaskRegression | None] = {}
        # Each archive may have its own metric. This choice does not depend on the tasks' order.
        self._idle_key = data.task_archives[data.tasks.index(sort_naturally(data.tasks)[0])].encoder

    def predict(
        self,
        queries: Mapping[str, Sequence[Query]],
        ticks: slice,
        task: int | None,
        elapsed_s: Array,
    ) -> tuple[Array, Array]:
        """Return the forecasts at `ticks` of a batch, from its last view: kinematics, if present.

        They are the (ticks, tasks) probabilities of the next task, and the (ticks, 4) times that
        follow `elapsed_s` in a `Forecast`.
        """
        query = queries[self._get_query_key(task)][-1]
        if (key := (task, query.views)) not in self._regressions:
            self._regressions[key] = self._fit_regression(*key)
        if regression := self._regressions[key]:
            return regression.predict(query.vectors[ticks], elapsed_s)
        return np.zeros((len(elapsed_s), len(self._data.tasks))), _create_times_s(len(elapsed_s))

    def _get_query_key(self, task: int | None) -> str:
        return self._idle_key if task is None else self._data.task_archives[task].encoder

    def _fit_regression(self, task: int | None, views: tuple[str, ...]) -> "_TaskRegression | None":
        data = self._data
        if task is None:
            archives = [a for a in data.all_archives if a.encoder == self._idle_key]
            archive = reduce(Archive.concatenate, archives).reindex_tasks(data.tasks)
            is_selected = ~archive.active.any(1)
        else:
            archive = data.task_archives[task].reindex_tasks(data.tasks)
            is_selected = archive.active[:, task]
        rows = reduce(
            np.intersect1d, map(archive.find_rows_with_view, views), np.flatnonzero(is_selected)
        )
        archive = archive.select_rows(rows)
        intervals_s = _find_intervals_s(archive, None if task is None else data.tasks[task], data)
        is_timed = ~np.isnan(intervals_s[:, 0])
        rows = np.flatnonzero(is_timed) if is_timed.any() else np.arange(len(archive))
        if not len(rows):
            return None
        rows = rows[
            sample_rows(np.ones((len(rows), 1), bool), archive.recording[rows], _MAX_ENTRIES)
        ]
        return _TaskRegression(archive.select_rows(rows), views, intervals_s[rows], data)


def _create_times_s(tick_count: int) -> Array:
    return np.full((tick_count, 4), np.nan)


def _find_intervals_s(archive: Archive, task: str | None, data: ForecastData) -> Array:
    """Return (entries, 3): the start and end of each entry's span, and the end of its operation.

    For the task None, the span is the interval between two tasks. Unknown times are NaN.
    """
    intervals_s = np.full((len(archive), 3), np.nan)
    for index, name in enumerate(archive.recordings):
        if not ((info := data.recordings.get(name)) and info.labels):
            continue
        spans = [span for span in info.labels.task_spans if span.task in data.tasks]
        if task is None:
            ends_s = np.maximum.accumulate([0.0, *(span.end_s for span in spans)])
            bounds_s = list(
                zip(ends_s, [*(span.start_s for span in spans), info.duration_s], strict=True)
            )
        else:
            bounds_s = [(span.start_s, span.end_s) for span in spans if span.task == task]
        rows = np.flatnonzero(archive.recording == index)
        times_s = archive.time_s[rows] + TIME_TOLERANCE_S
        for start_s, end_s in bounds_s if spans else ():
            intervals_s[rows[(start_s <= times_s) & (times_s < end_s)], :2] = start_s, end_s
        if spans and not info.is_taught:  # A taught recording may be a part of an operation.
            intervals_s[rows, 2] = max(span.end_s for span in spans)
    return intervals_s


class _TaskRegression:
    """Its outputs are the log time remaining in the task and in the operation, then each next task."""

    def __init__(
        self, archive: Archive, views: tuple[str, ...], intervals_s: Array, data: ForecastData
    ) -> None:
        vectors = archive.get_mean_vectors(views)
        self._mean = vectors.mean(0)
        self._scale = np.float32(1 / (np.sqrt(vectors.var(0).sum()) + 1e-6))
        starts_s, ends_s, _ = intervals_s.T
        is_timed = not np.isnan(starts_s).any()
        self._elapsed_weight = _ELAPSED_WEIGHT * is_timed
        self._offset_s = _ELAPSED_OFFSET * float(np.median(ends_s - starts_s)) if is_timed else 1.0
        elapsed_s = np.nan_to_num(np.maximum(0, archive.time_s - starts_s))
        points = self._to_points(vectors, elapsed_s).astype(float)
        remaining_s = np.maximum(0, intervals_s[:, 1:] - archive.time_s[:, None]).T
        is_known = ~np.isnan(remaining_s) & np.array([[True], [data.has_phases]])
        targets = np.zeros((len(archive), 2))
        for column in np.flatnonzero(is_known.any(1)):
            logs = np.log(remaining_s[column, is_known[column]] + data.period_s)
            targets[is_known[column], column] = (logs - logs.mean()) / (logs.std() + 1e-9)
        groups = archive.recording
        if len(archive.recordings) < _MIN_RECORDINGS:
            groups = np.unique(np.c_[groups, np.nan_to_num(starts_s)], axis=0, return_inverse=True)[
                1
            ].ravel()
        is_next = archive.next_task[:, None] == np.arange(len(archive.tasks))
        self._regression = KernelRegression(points, np.c_[targets, is_next], groups)
        self._task_table, self._procedure_table = (
            QuantileTable(predictions[mask], values_s[mask], _QUANTILE_LEVELS)
            if mask.any()
            else None
            for predictions, values_s, mask in zip(
                self._regression.held_out_predictions.T, remaining_s, is_known, strict=False
            )
        )

    def predict(self, vectors: Array, elapsed_s: Array) -> tuple[Array, Array]:
        """Return the two arrays of `Forecaster.predict`."""
        times_s = _create_times_s(len(elapsed_s))
        outputs = self._regression.predict(self._to_points(vectors, elapsed_s))
        if self._task_table:
            times_s.T[:3] = self._task_table(outputs[:, 0])
        if self._procedure_table:
            times_s[:, 3] = np.maximum(times_s[:, 0], self._procedure_table(outputs[:, 1])[0])
        return np.maximum(outputs[:, 2:], 0), times_s

    def _to_points(self, vectors: Array, elapsed_s: Array) -> Array:
        points = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
        points[:, :-1] = (vectors - self._mean) * self._scale
        points[:, -1] = self._elapsed_weight * np.log1p(elapsed_s / self._offset_s)
        return points
