"""Naming of clusters after true tasks, which simulates a user of the review page."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from surgical_task_ros.core.spans import UNLABELED, Labels, Span


def name_clusters(predicted: Mapping[str, Labels], true: Mapping[str, Labels]) -> dict[str, Labels]:
    """Return `predicted` with each cluster renamed to the task that it overlaps most, or else `?`."""
    overlaps_ms: Counter[tuple[str, str]] = Counter()
    for recording in predicted.keys() & true.keys():
        for span in predicted[recording].task_spans:
            for true_span in true[recording].task_spans:
                overlap_s = min(span.end_s, true_span.end_s) - max(span.start_s, true_span.start_s)
                overlaps_ms[span.task, true_span.task] += max(0, round(1000 * overlap_s))
    ascending = sorted(overlaps_ms.items(), key=lambda item: item[::-1])
    task_by_cluster = dict(pair for pair, overlap_ms in ascending if overlap_ms)
    renamed = {}
    for recording, labels in predicted.items():
        spans: list[Span] = []
        for span in labels.spans:
            span = replace(span, task=task_by_cluster.get(span.task, UNLABELED))
            if spans and (spans[-1].task, spans[-1].end_s) == (span.task, span.start_s):
                span = replace(span, start_s=spans.pop().start_s)
            spans.append(span)
        renamed[recording] = replace(labels, spans=tuple(spans))
    return renamed
