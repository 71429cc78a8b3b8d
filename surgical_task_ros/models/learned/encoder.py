"""Features to embeddings: the principal components of the networks' activations.

Activations hold more than the trained classes, which lets an archive take a new class. The LSTM
state encodes the history, and the input layer the current tick. Video and kinematics each give an
embedding, and either is sufficient.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from surgical_task_ros.compute.linalg import Pca
from surgical_task_ros.core.samples import KINEMATICS, NS_PER_S, Array, list_primary_inputs
from surgical_task_ros.features.config import BACKBONE, PATCHES
from surgical_task_ros.features.kinematics import KinematicScaler, gather_kinematics
from surgical_task_ros.features.moving_average import MovingAverage
from surgical_task_ros.features.table import Batch, FeatureTable, apply_in_batches
from surgical_task_ros.models.archive import Archive, Query
from surgical_task_ros.models.learned.classifier import DistanceClassifier
from surgical_task_ros.models.learned.config import (
    EMBEDDINGS_KEY,
    FRAME_VIEW,
    HINDSIGHT_SUFFIX,
    TEMPORAL_VIEW,
    EncoderConfig,
    PhaseConfig,
    ViewConfig,
)
from surgical_task_ros.models.learned.lstm_numpy import (
    BACKWARD,
    FORWARD,
    WARM_UP_TICKS,
    LstmEnsemble,
)
from surgical_task_ros.models.learned.patch_layer import PatchLayer
from surgical_task_ros.models.model import Model, Queries
from surgical_task_ros.storage.schema import declare_schema

# The states of a long recording would not fit in memory, so it is encoded in overlapping chunks.
_CHUNK_TICKS = 15_000


@dataclass(frozen=True)
class ViewInputs:
    """Selects the input of a view: `kinematics`, optical flow, or one of a backbone's views."""

    kinematics: Sequence[str]
    scaler: KinematicScaler | None
    patch_layer: PatchLayer | None = None
    temporal_axes: Pca | None = None  # Of `join_frame_features`.

    def get_blocks(self, view: str) -> Sequence[str]:
        """Return the feature blocks of which `view` requires at least one."""
        if view == KINEMATICS:
            return list_primary_inputs(self.kinematics)
        return [BACKBONE if view in (FRAME_VIEW, TEMPORAL_VIEW) else view]

    def is_available(self, view: str, batch: Batch) -> bool:
        return any(block in batch.blocks for block in self.get_blocks(view))

    def extract(self, view: str, blocks: Mapping[str, Array], tick_count: int) -> Array:
        """Return the (ticks, ...) network input of `view`."""
        if view == KINEMATICS:
            assert self.scaler
            return self.scaler.transform(*gather_kinematics(blocks, self.kinematics, tick_count))
        if view == PATCHES:
            assert self.patch_layer
            return self.patch_layer(blocks[PATCHES])
        if view == TEMPORAL_VIEW:
            assert self.temporal_axes
            return self.temporal_axes(self.join_frame_features(blocks))
        return blocks[self.get_blocks(view)[0]]

    def join_frame_features(self, blocks: Mapping[str, Array]) -> Array:
        """Return the backbone's features, followed by any activations of the patch layer."""
        activations = [self.patch_layer(blocks[PATCHES])] if self.patch_layer else []
        return np.concatenate([blocks[BACKBONE], *activations], axis=1, dtype=np.float32)

    def encode_batches(
        self, view: str, batches: Sequence[Batch], encode: Callable[[Array, Array], Array]
    ) -> dict[int, Array]:
        """Return `encode(inputs, stamps_ns)` of all batches that have `view`, split by batch index."""
        indices = [index for index, batch in enumerate(batches) if self.is_available(view, batch)]
        if not indices:
            return {}
        batches = [batches[index] for index in indices]
        inputs = np.concatenate([self.extract(view, batch.blocks, len(batch)) for batch in batches])
        stamps_ns = np.concatenate([batch.stamps_ns for batch in batches])
        offsets = np.cumsum([len(batch) for batch in batches])[:-1]
        return dict(zip(indices, np.split(encode(inputs, stamps_ns), offsets), strict=True))


@dataclass(frozen=True)
class LearnedEncoder:
    """An LSTM ensemble for each view in `weights`. The other views describe single frames."""

    config: EncoderConfig
    inputs: ViewInputs
    weights: Mapping[str, Mapping[str, Array]]  # The ensemble's weights by view.
    projections: Mapping[str, Pca]  # By view, both live and in hindsight.

    @property
    def live_views(self) -> list[str]:
        return [view for view in self.projections if not view.endswith(HINDSIGHT_SUFFIX)]

    @property
    def blocks(self) -> list[str]:
        """The feature blocks of which the encoder requires at least one."""
        return [block for view in self.live_views for block in self.inputs.get_blocks(view)]

    @property
    def embedding_sizes(self) -> dict[str, int]:
        return {
            view: pca.axes.shape[1] + (view == BACKBONE) for view, pca in self.projections.items()
        }

    def is_compatible(self, archive: Archive) -> bool:
        sizes = {view: vectors.shape[1] for view, vectors in archive.vectors.items()}
        return sizes == self.embedding_sizes

    def create_stream(self) -> "LearnedEncoderStream":
        return LearnedEncoderStream(self)

    def create_classifier(self, model: Model) -> DistanceClassifier:
        return DistanceClassifier(
            list(model.archives.values()),
            {task.name: task.k for task in model.tasks},
            model.task_names,
            model.recordings,
            1 / model.features.rate_hz,
            model.temperature,
            self.config,
        )

    def predict(self, batches: Sequence[Batch]) -> Iterator[Queries]:
        batch_queries: list[list[Query]] = [[] for _ in batches]
        for view in self.live_views if batches else ():
            name = view + HINDSIGHT_SUFFIX if view in self.weights else view
            encode = partial(self._embed_in_hindsight, view, batches[0].stamps_ns[0])
            for index, vectors in self.inputs.encode_batches(view, batches, encode).items():
                batch_queries[index].append(Query((name,), vectors))
        return ({EMBEDDINGS_KEY: queries} for queries in batch_queries)

    def embed_table(self, table: FeatureTable) -> dict[str, Array]:
        """Return (ticks, size) embeddings by view, live and in hindsight. NaN marks no input."""
        embeddings = {
            view: np.full((len(table), size), np.nan, np.float32)
            for view, size in self.embedding_sizes.items()
        }
        for view in self.live_views:
            if (has_input := table.get_any_block_mask(self.inputs.get_blocks(view))).any():
                inputs = self.inputs.extract(view, table.blocks, len(table))[has_input]
                elapsed_ns = table.stamps_ns[has_input] - table.zero_ns
                for name, vectors in self._embed_sequence(view, inputs, elapsed_ns).items():
                    embeddings[name][has_input] = vectors
        return embeddings

    def compute_states(self, view: str, inputs: Array) -> dict[str, Array]:
        """Return the (ticks, size) states of consecutive `inputs`, live and in hindsight.

        The last columns of a network's states are its input layer's activations.
        """
        if view not in self.weights:
            return {view: inputs.astype(np.float32)}
        network = self.create_network(view)
        current = apply_in_batches(network.apply_input_layer, inputs, axis=1)
        past = network.run_lstm(FORWARD, current)
        future = network.run_lstm(BACKWARD, np.ascontiguousarray(current[:, ::-1]))[:, ::-1]
        return {
            view: np.hstack([*past, *current]),
            view + HINDSIGHT_SUFFIX: np.hstack([*past, *future, *current]),
        }

    def embed_frames(self, view: str, features: Array, elapsed_ns: Array) -> Array:
        """Return the projected `features`. The view of format 2 also has the log elapsed time."""
        if view != BACKBONE:
            return self.projections[view](features)
        elapsed = self.config.elapsed_weight * np.log1p(np.maximum(0, elapsed_ns) / NS_PER_S / 60)
        return np.asarray(np.c_[self.projections[view](features), elapsed], np.float32)

    def create_network(self, view: str) -> LstmEnsemble:
        return LstmEnsemble(self.weights[view], self.config.stride)

    def create_smoother(self, view: str) -> MovingAverage:
        initial = np.zeros(self.projections[view].axes.shape[1], np.float32)
        return MovingAverage(initial, self.config.smoothing)

    def _embed_sequence(self, view: str, inputs: Array, elapsed_ns: Array) -> dict[str, Array]:
        if view not in self.weights:
            return {view: self.embed_frames(view, inputs, elapsed_ns)}
        chunks: dict[str, list[Array]] = {}
        for start in range(0, len(inputs), _CHUNK_TICKS):
            overlap = min(start, WARM_UP_TICKS)
            chunk = inputs[start - overlap : start + _CHUNK_TICKS + WARM_UP_TICKS]
            for name, states in self.compute_states(view, chunk).items():
                projected = self.projections[name](states[overlap:][:_CHUNK_TICKS])
                chunks.setdefault(name, []).append(projected)
        return {
            name: self.create_smoother(name).update(np.concatenate(parts))
            for name, parts in chunks.items()
        }

    def _embed_in_hindsight(
        self, view: str, zero_ns: int, inputs: Array, stamps_ns: Array
    ) -> Array:
        *_, vectors = self._embed_sequence(view, inputs, stamps_ns - zero_ns).values()
        return vectors


class LearnedEncoderStream:
    """The causal encoder. A network keeps its state while its view has no input."""

    def __init__(self, encoder: LearnedEncoder) -> None:
        self._encoder, self._views = encoder, encoder.live_views
        self._networks = {view: encoder.create_network(view) for view in encoder.weights}
        self._lstms = {view: self._networks[view].create_lstm(FORWARD) for view in encoder.weights}
        self._smoothers = {view: encoder.create_smoother(view) for view in encoder.weights}
        self._zero_ns: int | None = None

    def update(self, batch: Batch) -> Queries:
        if self._zero_ns is None:
            self._zero_ns = batch.stamps_ns[0]
        encoder, queries = self._encoder, []
        for view in self._views:
            if not encoder.inputs.is_available(view, batch):
                continue
            inputs = encoder.inputs.extract(view, batch.blocks, len(batch))
            if view not in self._networks:
                elapsed_ns = np.array(batch.stamps_ns) - self._zero_ns
                vectors = encoder.embed_frames(view, inputs, elapsed_ns)
            else:
                current = self._networks[view].apply_input_layer(inputs)
                past = self._lstms[view].update(current)
                states = _flatten_members(np.concatenate([past, current]))
                vectors = self._smoothers[view].update(encoder.projections[view](states))
            queries.append(Query((view,), vectors))
        return {EMBEDDINGS_KEY: queries}


def _flatten_members(states: Array) -> Array:
    """Reshape (members, ticks, width) to (ticks, members × width)."""
    return states.swapaxes(0, 1).reshape(states.shape[1], -1)


declare_schema(
    EncoderConfig,
    stride_s="stride_s",
    smoothing="smoothing",
    shrinkage="shrinkage",
    kinematic_weight="kinematic_weight",
    elapsed_weight="elapsed_weight",
    decorrelation_s="independent_s",
    phase_temperature="phase_temperature",
    pseudo_count="pseudo_count",
    max_searched_entries="max_searched_entries",
    phases="phases",
)
declare_schema(PhaseConfig, views="views", stage_count="stage_count", pseudo_count="pseudo_count")
declare_schema(ViewConfig, weight="weight", scale="scale", shrinkage="shrinkage")
declare_schema(
    ViewInputs,
    kinematics="kinematics",
    scaler="scales",
    patch_layer="patch_layer",
    temporal_axes="temporal_axes",
)
declare_schema(
    LearnedEncoder,
    "learned",
    config="settings",
    inputs="inputs",
    weights="weights",
    projections="axes",
)
