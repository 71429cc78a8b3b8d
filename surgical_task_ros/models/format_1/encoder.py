"""The learned encoder of format 1, whose one archive holds class probabilities with added noise.

An embedding is the square root of the class probabilities, and a small projection of the next class.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from surgical_task_ros.compute.linalg import softmax
from surgical_task_ros.compute.markov import MarkovChain
from surgical_task_ros.core.samples import KINEMATICS, Array
from surgical_task_ros.features.config import BACKBONE
from surgical_task_ros.features.moving_average import MovingAverage
from surgical_task_ros.features.table import Batch, apply_in_batches
from surgical_task_ros.models.archive import Archive, Query
from surgical_task_ros.models.knn import KnnClassifier
from surgical_task_ros.models.learned.config import (
    CURRENT_HEAD,
    HEAD_COUNT,
    HINDSIGHT_HEAD,
    HINDSIGHT_SUFFIX,
    NEXT_HEAD,
)
from surgical_task_ros.models.learned.encoder import ViewInputs
from surgical_task_ros.models.learned.lstm_numpy import (
    BACKWARD,
    FORWARD,
    LstmEnsemble,
)
from surgical_task_ros.models.model import Model, Queries
from surgical_task_ros.storage.schema import declare_schema

# Format 1 stored no configuration. It ran with these values, so they must never change.
_STRIDE, _LOGIT_SMOOTHING, _LIVE_KINEMATIC_WEIGHT = 3, 0.3, 1.6
_QUERY_KEY, _NOISELESS_SUFFIX = "shared", " exactly"
_ELAPSED_SCALE_TICKS = 30
_LIVE_FLOOR, _HINDSIGHT_FLOOR = 1e-3, 1e-6  # Added to the probe's probabilities.


@dataclass(frozen=True)
class Format1Encoder:
    weights: Mapping[str, Mapping[str, Array]]  # The network's weights by view.
    inputs: ViewInputs
    next_class_projection: Array  # (classes, size)

    def is_compatible(self, archive: Archive) -> bool:
        sizes = {vectors.shape[1] for vectors in archive.vectors.values()}
        return archive.encoder == _QUERY_KEY and sizes == {sum(self.next_class_projection.shape)}

    def create_stream(self) -> "Format1EncoderStream":
        return Format1EncoderStream(self)

    def create_classifier(self, model: Model) -> KnnClassifier:
        sizes = range(1, len(self.weights) + 1)
        live_views = [views for size in sizes for views in combinations(self.weights, size)]
        return _Format1Classifier(model, live_views)

    def predict(self, batches: Sequence[Batch]) -> Iterator[Queries]:
        batch_vectors: list[dict[str, Array]] = [{} for _ in batches]
        for view in self.weights:
            encode = partial(self._embed_in_hindsight, view)
            for index, vectors in self.inputs.encode_batches(view, batches, encode).items():
                batch_vectors[index][view + HINDSIGHT_SUFFIX] = vectors
        return map(_build_queries, batch_vectors)

    def create_network(self, view: str) -> "_Probe | _LstmClassifier":
        weights = self.weights[view]
        return _Probe(weights) if view == BACKBONE else _LstmClassifier(weights, FORWARD)

    def embed_logits(self, logits: Array, head: int) -> Array:
        """Return the (ticks, size) embeddings of one head of (ticks, heads, classes) logits."""
        roots = np.sqrt(softmax(logits))
        next_class = (roots[:, NEXT_HEAD, None] @ self.next_class_projection)[:, 0]
        return np.concatenate([roots[:, head], next_class], 1)

    def _embed_in_hindsight(self, view: str, inputs: Array, stamps_ns: Array) -> Array:
        network = self.create_network(view)
        logits = apply_in_batches(network.update, inputs)
        logits[:, HINDSIGHT_HEAD] += network.compute_backward_logits(inputs)
        return self.embed_logits(logits, HINDSIGHT_HEAD)


class Format1EncoderStream:
    def __init__(self, encoder: Format1Encoder) -> None:
        self._encoder = encoder
        self._networks = {view: encoder.create_network(view) for view in encoder.weights}

    def update(self, batch: Batch) -> Queries:
        encoder, vectors = self._encoder, {}
        for view, network in self._networks.items():
            if encoder.inputs.is_available(view, batch):
                logits = network.update(encoder.inputs.extract(view, batch.blocks, len(batch)))
                weight = _LIVE_KINEMATIC_WEIGHT if view == KINEMATICS else 1
                vectors[view] = encoder.embed_logits(logits, CURRENT_HEAD) * weight
        return _build_queries(vectors)


class _LstmClassifier:
    """One direction of an LSTM ensemble, with its output layer."""

    def __init__(self, weights: Mapping[str, Array], direction: str) -> None:
        self._network = LstmEnsemble(weights, _STRIDE)
        self._lstm = self._network.create_lstm(direction)
        self._weight = weights[direction + "output"]
        self._bias = weights[direction + "output_bias"]
        self._smoother = MovingAverage(self._bias.mean(0)[0], _LOGIT_SMOOTHING)
        self._head_count = HEAD_COUNT if direction == FORWARD else 1

    def update(self, inputs: Array) -> Array:
        """Return the (ticks, heads, classes) logits of the next ticks."""
        states = self._lstm.update(self._network.apply_input_layer(inputs))
        logits = (states @ self._weight + self._bias).sum(0) / len(self._weight)
        return self._smoother.update(logits).reshape(len(inputs), self._head_count, -1)

    def compute_backward_logits(self, inputs: Array) -> Array:
        """Return the (ticks, classes) logits of the backward LSTM over a whole recording."""
        backward = _LstmClassifier(self._network.weights, BACKWARD)
        return apply_in_batches(backward.update, inputs[::-1])[::-1, 0]


class _Probe:
    """A hidden Markov model, with log-likelihoods linear in backbone features and log time."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights, self._tick_count = weights, 0
        transitions = weights["transitions"]
        self._filter = MarkovChain(transitions, weights["first"]).create_filter()
        changes = transitions - np.diag(transitions.diagonal()) + 1e-12
        self._successors = changes / changes.sum(1, keepdims=True)

    def update(self, inputs: Array) -> Array:
        """Return the (ticks, heads, classes) logits of the next ticks."""
        posteriors = self._filter.update(self._compute_likelihoods(inputs, self._tick_count))
        self._tick_count += len(inputs)
        next_classes = (posteriors[:, None] @ self._successors)[:, 0]
        heads = posteriors + _LIVE_FLOOR, next_classes + _LIVE_FLOOR, posteriors + _HINDSIGHT_FLOOR
        return np.asarray(np.log(np.stack(heads, 1)), np.float32)

    def compute_backward_logits(self, inputs: Array) -> Array:
        """Return the (ticks, classes) log backward messages of a whole recording."""
        # The backward algorithm is the forward algorithm of the transposed chain, in reverse time.
        transitions = self._weights["transitions"].T
        chain = MarkovChain(transitions, np.ones(len(transitions)))
        posteriors = chain.create_filter().update(self._compute_likelihoods(inputs, 0)[::-1])
        messages = np.vstack([chain.initial, posteriors[:-1] @ transitions])[::-1]
        return np.asarray(np.log(messages + _HINDSIGHT_FLOOR), np.float32)

    def _compute_likelihoods(self, inputs: Array, first_tick: int) -> Array:
        elapsed = np.log1p((first_tick + np.arange(len(inputs))) / _ELAPSED_SCALE_TICKS)
        features = np.asarray(np.c_[inputs, elapsed], np.float32)
        logits = (features[:, None] @ self._weights["output"])[:, 0] + self._weights["output_bias"]
        return np.asarray(np.exp(logits - logits.max(1, keepdims=True), dtype=float) + 1e-12)


class _Format1Classifier(KnnClassifier):
    def compute_distances(self, queries: Queries, task: int | None) -> list[tuple[Archive, Array]]:
        query = queries[_QUERY_KEY][0]
        views = tuple(view + _NOISELESS_SUFFIX for view in query.views)
        return super().compute_distances({_QUERY_KEY: [Query(views, query.vectors)]}, task)


def _build_queries(vectors: Mapping[str, Array]) -> Queries:
    """Return a query of the mean of the views and, when live, a second of kinematics alone."""
    queries = [Query(tuple(vectors), np.add.reduce([*vectors.values()]) / len(vectors))]
    if KINEMATICS in vectors and len(vectors) > 1:
        queries.append(Query((KINEMATICS,), vectors[KINEMATICS]))
    return {_QUERY_KEY: queries}


declare_schema(
    Format1Encoder,
    "learned-format-1",
    weights="weights",
    inputs="inputs",
    next_class_projection="context",
)
