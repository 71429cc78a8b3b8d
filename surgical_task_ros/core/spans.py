"""Task labels of a recording. Times are in seconds from the recording's time origin."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Final, Literal

import numpy as np

from surgical_task_ros.core.samples import Array

UNLABELED = "?"
NO_TASK = -1
TIME_TOLERANCE_S = 5e-4  # Label files have millisecond resolution.

# An accepted span was predicted, and an annotator has marked its recording as corrected without editing
# the span. It counts as a manual label until that mark is removed.
Author = Literal["manual", "accepted", "model"]
MANUAL: Final = "manual"
ACCEPTED: Final = "accepted"
MODEL: Final = "model"
Attributes = tuple[tuple[str, str], ...]


@dataclass(frozen=True, order=True)
class Span:
    start_s: float
    end_s: float
    task: str
    author: Author = field(default=MANUAL, compare=False)
    # The non-empty cells of its row's other columns, as (title, text) pairs.
    attributes: Attributes = field(default=(), compare=False)

    @property
    def is_predicted(self) -> bool:
        return self.author == MODEL

    def to_json(self) -> dict[str, float | str]:
        """Return the span as `--json` prints it."""
        return {"start_s": self.start_s, "end_s": self.end_s, "task": self.task}

    def get_tick_slice(self, times_s: Array) -> slice:
        """Return the slice of the sorted `times_s` that lies in the span."""
        edges = np.searchsorted(
            times_s, [self.start_s - TIME_TOLERANCE_S, self.end_s - TIME_TOLERANCE_S]
        )
        return slice(int(edges[0]), int(edges[1]))


@dataclass(frozen=True, order=True)
class Point:
    """A timestamp at which a task is active."""

    time_s: float
    task: str


@dataclass(frozen=True)
class Labels:
    """Spans, points, and tasks that occur somewhere in the clip.

    Time that no span covers is "no task", unless there are points or clip tasks.

    Attributes:
        is_predicted: The whole recording is a prediction, including its points, clip tasks and gaps.
            Every span's author is then `MODEL`.
    """

    spans: tuple[Span, ...] = ()
    clip_tasks: tuple[str, ...] = ()
    is_predicted: bool = field(default=False, compare=False)
    points: tuple[Point, ...] = ()

    def __post_init__(self) -> None:
        if self.is_predicted:
            spans = tuple(replace(span, author=MODEL) for span in self.spans)
            object.__setattr__(self, "spans", spans)

    @property
    def predicted_spans(self) -> tuple[Span, ...]:
        return tuple(span for span in self.spans if span.is_predicted)

    @property
    def ground_truth(self) -> "Labels | None":
        """The ground truth, in which predicted spans are unlabeled; None if all is predicted."""
        if self.is_predicted:
            return None
        spans = (Span(s.start_s, s.end_s, UNLABELED) if s.is_predicted else s for s in self.spans)
        return Labels(tuple(spans), self.clip_tasks, points=self.points)

    @property
    def task_spans(self) -> list[Span]:
        return sorted(span for span in self.spans if span.task != UNLABELED)

    @property
    def tasks(self) -> set[str]:
        span_tasks = {span.task for span in self.task_spans}
        return span_tasks | {point.task for point in self.points} | set(self.clip_tasks)

    def shift(self, shift_s: float) -> "Labels":
        """Return the labels delayed by `shift_s`, and clipped at time zero."""
        spans = (
            replace(span, start_s=max(0.0, span.start_s + shift_s), end_s=span.end_s + shift_s)
            for span in self.spans
        )
        points = (Point(point.time_s + shift_s, point.task) for point in self.points)
        return Labels(
            tuple(span for span in spans if span.end_s > 0),
            self.clip_tasks,
            self.is_predicted,
            points=tuple(point for point in points if point.time_s >= 0),
        )

    def get_active_mask(self, times_s: Array, tasks: Sequence[str]) -> Array:
        """Return a (ticks, tasks) mask of the ticks that a span of each task covers."""
        is_active = np.zeros((len(times_s), len(tasks)), bool)
        for span in self.task_spans:
            if span.task in tasks:
                is_active[span.get_tick_slice(times_s), tasks.index(span.task)] = True
        return is_active

    def get_current_indices(self, times_s: Array, tasks: Sequence[str]) -> Array:
        """Return for each tick the index of the active task that started last, or `NO_TASK`."""
        task_indices = np.full(len(times_s), NO_TASK)
        for span in sorted(self.task_spans, key=lambda span: span.start_s):
            task_indices[span.get_tick_slice(times_s)] = tasks.index(span.task)
        return task_indices

    def get_labeled_mask(self, times_s: Array) -> Array:
        """Return a (ticks,) mask of the ticks that are labeled, with a task or as "no task"."""
        is_labeled = np.full(len(times_s), not (self.clip_tasks or self.points))
        for span in sorted(self.spans, key=lambda span: span.task != UNLABELED):
            is_labeled[span.get_tick_slice(times_s)] = span.task != UNLABELED
        return is_labeled


def list_attribute_titles(spans: Iterable[Span]) -> list[str]:
    """Return the titles of the spans' attributes, in order of first use."""
    return list(dict.fromkeys(title for span in spans for title, _ in span.attributes))


def find_unlabeled_spans(spans: Iterable[Span], duration_s: float) -> list[Span]:
    """Return an `UNLABELED` span for each interval that none of `spans` covers."""
    covered_until_s, gaps = 0.0, []
    for span in [*sorted(spans), Span(duration_s, duration_s, "")]:
        if span.start_s > covered_until_s:
            gaps.append(Span(covered_until_s, span.start_s, UNLABELED))
        covered_until_s = max(covered_until_s, span.end_s)
    return gaps


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Return `names` in natural order, in which G2 precedes G10."""
    return sorted(
        names, key=lambda name: (re.sub(r"\d+", lambda match: match[0].zfill(20), name), name)
    )


def normalize_name(name: str) -> str:
    """Return `name` with case, whitespace and Unicode forms normalized, and no trailing period."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def get_forward_fill_indices(is_present: Array) -> Array:
    """Return the index of the latest present tick for each tick. Leading ticks get the first one."""
    indices = np.where(is_present, np.arange(len(is_present)), is_present.argmax())
    return np.maximum.accumulate(indices)


def find_runs(values: Array) -> list[tuple[int, int]]:
    """Return the half-open (start, stop) indices of each run of equal values."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(pairwise(edges)) if len(values) else []
