"""Confidence of predicted spans, which orders the review queue."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt

from surgical_task_ros.core.spans import Span
from surgical_task_ros.inference.timeline import Timeline
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.registry import get_method


@dataclass(frozen=True)
class Confidence:
    score: float  # From 0 to 1.
    is_calibrated: bool  # `score` is the expected fraction of the span's time that is correct.

    @classmethod
    def from_uncertainty(cls, uncertainty: float, span: Span) -> "Confidence":
        """Return the uncalibrated confidence for which `span` has this `uncertainty`."""
        return cls(1 - uncertainty / sqrt(span.end_s - span.start_s), is_calibrated=False)

    def compute_uncertainty(self, span: Span) -> float:
        """Return the review priority. Longer spans are more informative, but sublinearly."""
        return (1 - self.score) * sqrt(span.end_s - span.start_s)


Confidences = Mapping[Span, Confidence]


def is_calibrated(model: Model) -> bool:
    """Return whether probabilities are calibrated. Format 1's hardly vary between recordings."""
    return model.training_format_version > 1 and get_method(model.method).is_calibrated


def compute_confidences(timeline: Timeline, *, calibrated: bool) -> Confidences:
    """Return each span's mean probability of its task."""
    confidences = {}
    for span in timeline.labels.task_spans:
        probabilities = timeline.probabilities[
            span.get_tick_slice(timeline.times_s), timeline.tasks.index(span.task)
        ]
        if len(probabilities):
            confidences[span] = Confidence(float(probabilities.mean()), calibrated)
    return confidences
