"""The feature table of a recording, and its batches: one tick on a live stream, several from a file.

A consumer of batches must give the same results for any batch size, up to rounding.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise

import numpy as np

from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import NS_PER_S, Array
from surgical_task_ros.core.spans import Labels, find_runs
from surgical_task_ros.core.synchronizer import Tick, TickRun, group_ticks
from surgical_task_ros.features.config import FeatureConfig, get_block_input
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.observation import Observation, ObservationQueue, PendingObservation
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.io.video.selection import TickSelection

BATCH_TICKS = 96  # Larger batches are barely faster, and fragment the heap.


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive ticks whose observations have the same blocks."""

    stamps_ns: Sequence[int]
    blocks: Mapping[str, Array]  # (ticks, ...)
    is_paused: bool = False

    @classmethod
    def from_observations(
        cls, stamped_observations: Sequence[tuple[int, Observation]], *, is_paused: bool = False
    ) -> "Batch":
        stamps_ns, observations = zip(*stamped_observations, strict=True)
        blocks = {
            name: np.array([observation[name] for observation in observations])
            for name in observations[0]
        }
        return cls(stamps_ns, blocks, is_paused)

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def select_ticks(self, ticks: slice) -> "Batch":
        blocks = {name: values[ticks] for name, values in self.blocks.items()}
        return Batch(self.stamps_ns[ticks], blocks, self.is_paused)


@dataclass(frozen=True)
class FeatureTable:
    name: str
    zero_ns: int
    period_s: float
    stamps_ns: Array
    blocks: Mapping[str, Array]  # (ticks, ...), NaN where the input was missing.
    frame_ids: Mapping[str, str]
    surgeon: str = ""
    labels: Labels | None = None
    backbone_lag_ticks: int = 0  # As in `FeatureConfig`.
    pause_mask: Array | None = None  # (ticks,). None if a pause source was never active.
    is_mirrored: bool = False  # If so, its positions are not yet aligned: see `features/mirror.py`.

    def __len__(self) -> int:
        return len(self.stamps_ns)

    @property
    def times_s(self) -> Array:
        return np.asarray((self.stamps_ns - self.zero_ns) / NS_PER_S)

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1]) + self.period_s

    @property
    def inputs(self) -> set[str]:
        return {get_block_input(block) for block in self.blocks}

    def get_block_mask(self, block: str) -> Array:
        """Return a (ticks,) mask of the ticks at which `block` is present."""
        if block not in self.blocks:
            return np.zeros(len(self), bool)
        return np.asarray(~np.isnan(self.blocks[block].reshape(len(self), -1)[:, 0]))

    @property
    def has_input(self) -> Array:
        """A (ticks,) mask of the ticks at which any input is present."""
        return self.get_any_block_mask(self.blocks)

    def get_any_block_mask(self, blocks: Iterable[str]) -> Array:
        return np.asarray(
            np.any([np.zeros(len(self), bool), *map(self.get_block_mask, blocks)], axis=0)
        )

    def select_inputs(self, inputs: Iterable[str]) -> "FeatureTable":
        selected = set(inputs)
        blocks = {
            name: data for name, data in self.blocks.items() if get_block_input(name) in selected
        }
        return replace(self, blocks=blocks)

    def remove_pauses(self) -> "FeatureTable":
        """Return a table in which every input is missing during a pause."""
        if self.pause_mask is None:
            return self
        blocks = {name: values.copy() for name, values in self.blocks.items()}
        for values in blocks.values():
            values[self.pause_mask] = np.nan
        return replace(self, blocks=blocks, pause_mask=None)

    def iter_batches(self) -> Iterator[Batch]:
        masks = {block: self.get_block_mask(block) for block in self.blocks}
        pause_mask = np.zeros(len(self), bool) if self.pause_mask is None else self.pause_mask
        starts = (start for mask in (*masks.values(), pause_mask) for start, _ in find_runs(mask))
        edges = {0, len(self), *starts}
        for run_start, run_stop in pairwise(sorted(edges)):
            for start in range(run_start, run_stop, BATCH_TICKS):
                ticks = slice(start, min(run_stop, start + BATCH_TICKS))
                blocks = {
                    name: values[ticks]
                    for name, values in self.blocks.items()
                    if masks[name][run_start]
                }
                yield Batch(self.stamps_ns[ticks].tolist(), blocks, bool(pause_mask[run_start]))


def apply_in_batches(function: Callable[[Array], Array], inputs: Array, axis: int = 0) -> Array:
    """Return `function` of each batch of `inputs` in order, concatenated along `axis`."""
    starts = range(0, len(inputs), BATCH_TICKS)
    return np.concatenate([function(inputs[start : start + BATCH_TICKS]) for start in starts], axis)


def join_blocks(batches: Sequence[Batch]) -> dict[str, Array]:
    """Return each block over the ticks of all `batches`, with NaN where a batch lacks it."""
    blocks: dict[str, Array] = {}
    offset, tick_count = 0, sum(map(len, batches))
    for batch in batches:
        for name, values in batch.blocks.items():
            if name not in blocks:
                blocks[name] = np.full((tick_count, *values.shape[1:]), np.nan, values.dtype)
            blocks[name][offset : offset + len(batch)] = values
        offset += len(batch)
    return blocks


def group_observations(observations: Iterable[tuple[int, Observation]]) -> Iterator[Batch]:
    """Yield the runs of stamped `observations` that have the same blocks."""
    for _, run in groupby(observations, lambda pair: pair[1].keys()):
        while rows := list(islice(run, BATCH_TICKS)):
            yield Batch.from_observations(rows)


def extract_table(
    recording: Recording,
    config: FeatureConfig,
    extractor: Callable[[Tick], Observation | PendingObservation] | None = None,
) -> FeatureTable:
    """Return the features of `recording`, computed in one pass that retains no images."""
    extractor = extractor or FeatureExtractor(config)
    pause_flags: list[bool] = []
    frame_ids: dict[str, str] = {}

    def iter_ticks() -> Iterator[Tick | TickRun]:
        synchronizer = config.create_synchronizer(recording.video_lag_s)
        selected = recording.select_frames(TickSelection(config.rate_hz))
        if isinstance(extractor, FeatureExtractor):
            yield from synchronizer.push_all(selected.iter_chunked_stream(config.inputs))
            yield from synchronizer.flush()
        else:
            yield from synchronizer.synchronize(selected.iter_stream(config.inputs))

    def check_frame_ids(tick: Tick | TickRun) -> None:
        for arm, frame_id in tick.frame_ids.items():
            if frame_ids.setdefault(arm, frame_id) != frame_id:
                raise InputError(
                    f"{recording.path}: the poses of {arm} change frame_id from "
                    f"{frame_ids[arm]!r} to {frame_id!r}"
                )

    def iter_observations(ticks: Iterable[Tick]) -> Iterator[tuple[int, Observation]]:
        queue = ObservationQueue[int]()
        for tick in ticks:
            check_frame_ids(tick)
            pause_flags.append(tick.is_paused)
            queue.push(tick.stamp_ns, extractor(tick))
            yield from queue.pop_ready()
        yield from queue.pop_all()

    batches: list[Batch] = []
    for group in group_ticks(iter_ticks()):
        if isinstance(group, TickRun):
            assert isinstance(extractor, FeatureExtractor)
            check_frame_ids(group)
            pause_flags += [False] * len(group.rows)
            batches.append(Batch(group.stamps_ns.tolist(), extractor.extract_run(group)))
        else:
            batches += group_observations(iter_observations(group))
    if not (blocks := join_blocks(batches)):
        raise InputError(f"{recording.path}: has no valid sample of {', '.join(config.inputs)}")
    period_s = 1 / config.rate_hz
    return FeatureTable(
        recording.name,
        recording.zero_ns,
        period_s,
        np.concatenate([batch.stamps_ns for batch in batches]),
        blocks,
        frame_ids,
        backbone_lag_ticks=config.backbone_lag_ticks,
        pause_mask=np.array(pause_flags) if any(pause_flags) else None,
        is_mirrored=recording.is_mirrored,
    )
