"""Feature vectors with temporal context, for short steps of the concatenated recordings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from surgical_task_ros.compute.linalg import Pca, fit_linear_discriminants
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Array, filter_arms
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.model import Model
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.steps import StepExtractor
from surgical_task_ros.segmentation.auto.time_scale import estimate_time_scale_s
from surgical_task_ros.segmentation.signals import stack_offsets, subsample_rows

STEPS_PER_TIME_SCALE = 32
_RELATIVE_CONTEXTS, _RELATIVE_SMOOTHING = (0.15, 0.4), 0.08
_COMPONENT_COUNT = 96  # For the signals, and again for a model's embeddings.


@dataclass(frozen=True)
class _ModalityFeatures:
    """The step features from one modality: kinematics or video."""

    vectors: Array  # (rows, features)
    step_indices: Array  # (rows,): the steps of the recordings that have this modality.
    is_primary: Array  # (rows,): whether no earlier modality has the step.


@dataclass(frozen=True)
class StepFeatures:
    time_scale_s: float  # The typical duration of a segment.
    edges_s: Mapping[str, Array]  # By recording: the steps' starts, and the last one's end.
    slices: Mapping[str, slice]  # By recording: its range in the concatenated steps.
    modalities: Sequence[_ModalityFeatures]

    def __len__(self) -> int:
        return sum(len(edges_s) - 1 for edges_s in self.edges_s.values())

    def get_times_s(self, name: str) -> Array:
        return self.edges_s[name][:-1]

    def compute_logits(self, membership: Array, shrinkage: float) -> Array:
        """Fit linear discriminants to (steps, classes) `membership` weights, and return the logits."""
        logits = np.zeros(membership.shape, np.float32)
        for modality in self.modalities:
            sample_weights = membership[modality.step_indices]
            if sample_weights.any():
                scatter = modality.vectors.T @ (
                    modality.vectors * sample_weights.sum(1, keepdims=True)
                )
                weights, biases = fit_linear_discriminants(
                    modality.vectors, scatter, sample_weights, shrinkage
                )
                modality_logits = modality.vectors @ weights.astype(np.float32) + biases
                logits[modality.step_indices[modality.is_primary]] = modality_logits[
                    modality.is_primary
                ]
        return logits

    @classmethod
    def from_tables(
        cls, tables: Sequence[FeatureTable], inputs: Sequence[str], model: Model | None
    ) -> "StepFeatures":
        """Extract the features. Kinematics take precedence over video, as in segmentation."""
        kinematics = [name for name in inputs if name != VIDEO] if filter_arms(inputs) else []
        groups = list(_group_by_modality(tables, kinematics))
        if not groups:
            raise InputError(f"no recording has all of {', '.join(kinematics)}, or video")
        time_scale_s = estimate_time_scale_s(groups[0][1], groups[0][0], AutoConfig())
        stride = max(1, round(time_scale_s / tables[0].period_s / STEPS_PER_TIME_SCALE))
        edges_s, slices, modalities, step_count = {}, dict[str, slice](), [], 0
        for group_kinematics, group_tables in groups:
            first_new_step = step_count
            for table in (table for table in group_tables if table.name not in slices):
                edges_s[table.name] = np.maximum(
                    0, np.r_[table.times_s[::stride], table.duration_s]
                )
                slices[table.name] = slice(
                    step_count, step_count := step_count + len(edges_s[table.name]) - 1
                )
            parts = [_compute_signals(group_tables, group_kinematics, time_scale_s, stride)]
            parts += [_compute_embeddings(group_tables, model, stride)] if model else []
            steps = np.concatenate([np.r_[slices[table.name]] for table in group_tables])
            modalities.append(
                _ModalityFeatures(
                    np.hstack(list(map(_reduce_dimensions, parts))), steps, steps >= first_new_step
                )
            )
        return cls(time_scale_s, edges_s, slices, modalities)


def _group_by_modality(
    tables: Sequence[FeatureTable], kinematics: Sequence[str]
) -> Iterator[tuple[Sequence[str], list[FeatureTable]]]:
    """Yield (kinematic inputs, tables) for kinematics, and for video if a table has only that."""
    kinematic_tables = [table for table in tables if kinematics and set(kinematics) <= table.inputs]
    video_tables = [table for table in tables if VIDEO in table.inputs]
    if kinematic_tables:
        yield kinematics, kinematic_tables
    if {table.name for table in video_tables} - {table.name for table in kinematic_tables}:
        yield [], video_tables


def _compute_signals(
    tables: Sequence[FeatureTable], kinematics: Sequence[str], time_scale_s: float, stride: int
) -> list[Array]:
    """Return segmentation's rig-invariant signals with context, as (steps, features) per table."""
    features = []
    for steps in StepExtractor.fit(tables, kinematics, time_scale_s, AutoConfig())[1]:
        signals, scale_length = steps.grid_signals, steps.time_grid.points_per_time_scale
        offsets = [
            sign * round(fraction * scale_length)
            for fraction in _RELATIVE_CONTEXTS
            for sign in (-1, 1)
        ]
        context = stack_offsets(
            gaussian_filter1d(signals, _RELATIVE_SMOOTHING * scale_length, axis=0), offsets
        )
        current = gaussian_filter1d(signals, 1, axis=0)
        features.append(np.hstack([current, context])[steps.time_grid.grid_indices[::stride]])
    return features


def _compute_embeddings(tables: Sequence[FeatureTable], model: Model, stride: int) -> list[Array]:
    """Return the model's query vectors as (steps, features) per table, zero where it has none."""
    embeddings: list[dict[object, Array]] = []
    for table in tables:
        batches = [batch for batch in table.iter_batches() if batch.blocks]
        views: dict[object, Array] = {}
        for batch, queries in zip(batches, model.encoder.predict(batches), strict=True):
            ticks = np.searchsorted(table.stamps_ns, batch.stamps_ns)
            for encoder, query in ((name, query) for name in queries for query in queries[name]):
                if (key := (encoder, query.views)) not in views:
                    views[key] = np.zeros((len(table), query.vectors.shape[1]), np.float32)
                views[key][ticks] = query.vectors
        embeddings.append({key: vectors[::stride].copy() for key, vectors in views.items()})
    sizes = {key: vectors.shape[1] for views in embeddings for key, vectors in views.items()}
    return [
        np.hstack([views.get(key, np.zeros((step_count, size))) for key, size in sizes.items()])
        for step_count, views in zip(
            (len(t.stamps_ns[::stride]) for t in tables), embeddings, strict=True
        )
    ]


def _reduce_dimensions(parts: Sequence[Array]) -> Array:
    """Return the concatenated `parts` as principal components with a mean variance of 1."""
    pca = Pca.fit(subsample_rows(parts), _COMPONENT_COUNT)
    vectors = np.concatenate([pca(part) for part in parts], dtype=np.float32)
    return np.asarray(vectors / (np.sqrt(vectors.var(0).mean()) + 1e-9))
