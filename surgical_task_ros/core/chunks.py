"""Kinematics and signals as arrays of consecutive rows, and their conversion to samples."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat

import numpy as np

from surgical_task_ros.core.samples import (
    Array,
    Jaw,
    Pose,
    Sample,
    Signal,
    get_signal_channel,
    is_jaw,
    is_signal,
)


@dataclass(frozen=True)
class SampleChunk:
    """Consecutive rows, in meters and radians. A pose is a position and an xyzw quaternion."""

    stamps_ns: Array  # (rows,) int64.
    values: Mapping[str, Array]  # By input: (rows, 7) for a pose, and else (rows, 1).
    is_present: Array  # (rows, inputs), in the order of `values`.
    frame_ids: Mapping[str, Sequence[str]]  # By arm, for each row. An arm may have none.

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def select_rows(self, rows: slice) -> "SampleChunk":
        return SampleChunk(
            self.stamps_ns[rows],
            {name: values[rows] for name, values in self.values.items()},
            self.is_present[rows],
            {arm: frame_ids[rows] for arm, frame_ids in self.frame_ids.items()},
        )

    def select_inputs(self, inputs: Container[str]) -> "SampleChunk":
        return SampleChunk(
            self.stamps_ns,
            {name: values for name, values in self.values.items() if name in inputs},
            self.is_present[:, [name in inputs for name in self.values]],
            {arm: frame_ids for arm, frame_ids in self.frame_ids.items() if arm in inputs},
        )

    def join_inputs(self, other: "SampleChunk") -> "SampleChunk":
        """Return a chunk that also has the inputs of `other`, which has the same rows."""
        return SampleChunk(
            self.stamps_ns,
            {**self.values, **other.values},
            np.hstack([self.is_present, other.is_present]),
            {**self.frame_ids, **other.frame_ids},
        )

    def iter_samples(self) -> Iterator[Sample]:
        """Return the samples row by row, and within a row in the order of the inputs."""
        stamps_ns = self.stamps_ns.tolist()
        streams: list[Iterator[Sample]] = []
        for name, values in self.values.items():
            if is_signal(name):
                channel = get_signal_channel(name)
                streams.append(map(Signal, stamps_ns, repeat(channel), values[:, 0].tolist()))
            elif is_jaw(name):
                arm = name.partition("/")[0]
                streams.append(map(Jaw, stamps_ns, repeat(arm), values[:, 0].tolist()))
            else:
                positions, quaternions = _iter_lists(values[:, :3]), _iter_lists(values[:, 3:])
                frame_ids = self.frame_ids.get(name, repeat(""))
                streams.append(
                    map(Pose, stamps_ns, repeat(name), positions, quaternions, frame_ids)
                )
        samples = chain.from_iterable(zip(*streams, strict=True))
        return compress(samples, self.is_present.ravel().tolist())


def expand_chunks(stream: Iterable[Sample | SampleChunk]) -> Iterator[Sample]:
    """Return the samples of `stream`, with each chunk replaced by its own."""
    return chain.from_iterable(
        item.iter_samples() if isinstance(item, SampleChunk) else [item] for item in stream
    )


def _iter_lists(matrix: Array) -> Iterator[list[float]]:
    """Return the rows lazily. Allocating all lists at once would trigger garbage collections."""
    return map(list, zip(*matrix.T.tolist(), strict=True))
