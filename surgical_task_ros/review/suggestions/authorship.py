"""Separation of a recording's manual labels from the time that suggestions may change."""

from dataclasses import replace

from surgical_task_ros.core.spans import MODEL, TIME_TOLERANCE_S, Labels, Span, find_unlabeled_spans


def get_manual_spans(labels: Labels) -> list[Span]:
    return [span for span in labels.spans if not span.is_predicted]


def find_unreviewed_spans(labels: Labels, duration_s: float) -> list[Span]:
    """Return the gaps between manual spans that are open to suggestions.

    A gap with no predicted span is a manual "no task", unless the labels are predicted or have
    points.
    """
    if labels.clip_tasks:
        return []
    gaps = find_unlabeled_spans(get_manual_spans(labels), duration_s)
    gaps = [gap for gap in gaps if gap.end_s - gap.start_s > 2 * TIME_TOLERANCE_S]
    if labels.is_predicted or labels.points:
        return gaps
    predicted = labels.predicted_spans
    return [
        gap
        for gap in gaps
        if any(s.start_s < gap.end_s and gap.start_s < s.end_s for s in predicted)
    ]


def extract_manual_labels(labels: Labels, duration_s: float) -> Labels:
    """Return the manual labels, with all unreviewed time unlabeled."""
    spans = (*get_manual_spans(labels), *find_unreviewed_spans(labels, duration_s))
    return Labels(tuple(sorted(spans)), labels.clip_tasks, points=labels.points)


def replace_predicted_spans(labels: Labels, suggestions: list[Span]) -> Labels:
    predicted = (replace(span, author=MODEL) for span in suggestions)
    return replace(labels, spans=tuple(sorted([*get_manual_spans(labels), *predicted])))
