"""Each recording's search index, which is computed once and cached."""

import hashlib
import struct
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, map_valid
from surgical_task_ros.core.samples import VIDEO, Array, filter_arms, is_jaw
from surgical_task_ros.core.spans import Span
from surgical_task_ros.features.config import GESTURE_RATE_HZ, FeatureConfig
from surgical_task_ros.features.loading import (
    compute_table_keys,
    infer_feature_config,
    load_tables,
    prepare_backbone,
)
from surgical_task_ros.features.table import extract_table
from surgical_task_ros.io.input_selection import describe_missing_inputs, select_common_inputs
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.retrieval.dtw import VECTOR_SCALE
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.features import select_features
from surgical_task_ros.storage import cache

_HEADER = struct.Struct("qdd")  # Of a cached index: its frame count, period and duration.


@dataclass(frozen=True)
class RecordingIndex:
    name: str
    times_s: Array  # (frames,)
    vectors: Array  # (frames, size) unit vectors times `VECTOR_SCALE`, as int8.
    period_s: float  # Of a tick. A frame may cover several.
    duration_s: float

    @classmethod
    def from_bytes(cls, name: str, data: memoryview) -> "RecordingIndex":
        count, period_s, duration_s = _HEADER.unpack_from(data)
        times_s = np.frombuffer(data, float, count, _HEADER.size)
        vectors = np.frombuffer(data, np.int8, offset=_HEADER.size + times_s.nbytes)
        return cls(name, times_s, vectors.reshape(count, -1), period_s, duration_s)

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(len(self.times_s), self.period_s, self.duration_s)
        return header + self.times_s.astype(float).tobytes() + self.vectors.tobytes()

    def get_frame_slice(self, start_s: float, end_s: float) -> slice:
        """Return the frames in an interval, or else the last one before it."""
        frames = Span(start_s, end_s, "").get_tick_slice(self.times_s)
        stop = max(1, frames.stop)
        return slice(min(frames.start, stop - 1), stop)

    def get_end_s(self, frame: int) -> float:
        """Return the time at which the next frame starts, or the recording ends."""
        return float(self.times_s[frame + 1]) if frame + 1 < len(self.times_s) else self.duration_s


def select_index_features(
    query: Recording, recordings: Sequence[Recording], model: Model | None, backbone: str = ""
) -> FeatureConfig:
    """Return the features for the inputs that `query` shares with most `recordings` and `model`."""
    common = select_common_inputs(recordings)
    usable = [name for name in common if not model or name in model.features.inputs]
    shared = tuple(name for name in usable if name in query.inputs)
    if all(map(is_jaw, shared)):
        owner = "the recordings and the model have" if model else "the recordings have"
        raise InputError(
            f"{query.path}: has {', '.join(query.inputs)}, but {owner} {', '.join(usable) or 'none'}"
        )
    if model:
        return replace(model.features, inputs=shared)
    query = replace(query, inputs=shared, requested_inputs=())
    if filter_arms(shared) or VIDEO in shared:
        return select_features([replace(query, signals=())], None, backbone, AutoConfig())
    return infer_feature_config([query], GESTURE_RATE_HZ)


def load_indexes(
    recordings: Sequence[Recording],
    features: FeatureConfig,
    model: Model | None,
    context: ExecutionContext,
) -> list[RecordingIndex]:
    """Return the index of each valid recording, from the cache if possible."""
    keys = compute_index_keys(recordings, features, model, context.device)
    entries = list(map(cache.get_bytes, keys))
    positions = [position for position, entry in enumerate(entries) if entry is None]
    context = prepare_backbone(features, context, len(positions))
    worker_context = ExecutionContext(
        context.get_threads_per_item(len(positions)), device=context.device
    )
    # The copy has no search graphs to serialize. Each worker loads them from the cache.
    build = partial(
        _build_index, features, model and replace(model, is_stored=True), worker_context
    )
    submitted = context.submit_all(build, [recordings[i] for i in positions], "indexing")
    futures: dict[int, Future[RecordingIndex]] = {}
    for future, position in zip(submitted, positions, strict=True):
        futures[position] = future
        if not future.exception():
            cache.put_bytes(keys[position], future.result().to_bytes())

    def get_index(position: int) -> RecordingIndex:
        if entry := entries[position]:
            return RecordingIndex.from_bytes(recordings[position].name, entry)
        return futures[position].result()

    return map_valid(get_index, range(len(recordings)))


def compute_index_keys(
    recordings: Sequence[Recording], features: FeatureConfig, model: Model | None, device: str
) -> list[str]:
    model_key = model and _compute_model_key(model)
    table_keys = compute_table_keys(recordings, features, device)
    return [cache.compute_key("search index", key, model_key) for key in table_keys]


def _compute_model_key(model: Model) -> str:
    """Return a digest of the archives, which depend on the encoder, and of the parameters."""
    digest = hashlib.sha256(repr((model.tasks, model.temperature, model.params_yaml)).encode())
    for archive in model.archives.values():
        for values in (archive.active, *archive.vectors.values()):
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _build_index(
    features: FeatureConfig, model: Model | None, context: ExecutionContext, recording: Recording
) -> RecordingIndex:
    from surgical_task_ros.retrieval.embedding import embed_table  # SciPy is slow to import.

    if message := describe_missing_inputs(recording, recording.inputs, features.inputs):
        raise InputError(message)
    if model or VIDEO in features.inputs:  # Other commands and models reuse these features.
        unlabeled = replace(recording, label_reader=None, requested_inputs=())
        (table,) = load_tables([unlabeled], features, context, require_all_inputs=True)
    else:
        table = extract_table(recording, features)
    table = table.remove_pauses()
    valid_inputs = [name for name in table.inputs if table.select_inputs([name]).has_input.any()]
    if message := describe_missing_inputs(recording, valid_inputs, features.inputs):
        raise InputError(message)
    times_s, vectors = embed_table(table, features, model)
    quantized = np.round(VECTOR_SCALE * vectors).astype(np.int8)
    return RecordingIndex(recording.name, times_s, quantized, table.period_s, table.duration_s)
