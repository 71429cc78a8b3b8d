"""The times of ELAN annotations, including those that only subdivide a parent annotation."""

from collections.abc import Iterator
from typing import Any

Interval = tuple[float, float]


def compute_intervals_ms(document: Any) -> dict[str, Interval]:
    """Return the intervals of a `pympi.Eaf` by annotation ID, except those with no aligned ancestor.

    As in ELAN's timeline, subdivisions without their own times have equal durations.
    """
    slots_ms = {slot: time for slot, time in document.timeslots.items() if time is not None}
    intervals: dict[str, Interval] = {}
    for tier in _iter_tiers_top_down(document, None):
        aligned, references, *_ = document.tiers[tier]
        _interpolate_slots({start: end for start, end, *_ in aligned.values()}, slots_ms)
        for annotation_id, (start, end, *_) in aligned.items():
            if start in slots_ms and end in slots_ms:
                intervals[annotation_id] = slots_ms[start], slots_ms[end]
        for parent_id, child_ids in _group_children(references).items():
            if parent_id in intervals:
                start_ms, end_ms = intervals[parent_id]
                step_ms = (end_ms - start_ms) / len(child_ids)
                for index, child_id in enumerate(child_ids):
                    intervals[child_id] = (
                        start_ms + index * step_ms,
                        start_ms + (index + 1) * step_ms,
                    )
    return intervals


def _iter_tiers_top_down(document: Any, parent: str | None) -> Iterator[str]:
    for tier, (_, _, attributes, _) in document.tiers.items():
        if (attributes.get("PARENT_REF") or None) == parent:
            yield tier
            yield from _iter_tiers_top_down(document, tier)


def _interpolate_slots(successors: dict[str, str], slots_ms: dict[str, float]) -> None:
    """Add to `slots_ms` the slots without a time that lie on a chain between two with one."""
    for first in [slot for slot in successors if slot in slots_ms]:
        chain = [successors[first]]
        while chain[-1] not in slots_ms and successors.get(chain[-1], chain[0]) not in chain:
            chain.append(successors[chain[-1]])
        if chain[-1] in slots_ms:
            step_ms = (slots_ms[chain[-1]] - slots_ms[first]) / len(chain)
            for index, slot in enumerate(chain[:-1], 1):
                slots_ms[slot] = slots_ms[first] + index * step_ms


def _group_children(references: dict[str, Any]) -> dict[str, list[str]]:
    """Return each parent's children, in the order that `PREVIOUS_ANNOTATION` defines."""
    successors = {previous: child for child, (_, _, previous, _) in references.items() if previous}
    children: dict[str, list[str]] = {}
    for child, (parent, _, previous, _) in references.items():
        if not previous:
            (siblings := children.setdefault(parent, [])).append(child)
            while siblings[-1] in successors:
                siblings.append(successors.pop(siblings[-1]))
    return children
