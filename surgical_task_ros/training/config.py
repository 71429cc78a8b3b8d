"""The training configuration, and the tick rate and features that it derives from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import MAX_DURATION_S, InputError, map_valid
from surgical_task_ros.features.config import (
    GESTURE_RATE_HZ,
    MIN_PHASE_S,
    PHASE_RATE_HZ,
    FeatureConfig,
)
from surgical_task_ros.features.loading import infer_feature_config, load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.features.video_lag import check_table_lags
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.models.base import VideoFeatureConfig
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.registry import DEFAULT_METHOD, get_method
from surgical_task_ros.training.trainer import find_most_common_frame_ids, fit_model
from surgical_task_ros.training.validation import require_labels
from surgical_task_ros.training.weak_labels import LOCATE, WHOLE_CLIP


@dataclass(frozen=True)
class TrainingConfig:
    """The user's training options. An empty or zero value is derived from the data."""

    method: str = DEFAULT_METHOD
    video: VideoFeatureConfig = VideoFeatureConfig()
    rate_hz: float = 0.0
    weak_labels: str = LOCATE

    def __post_init__(self) -> None:
        if self.rate_hz and not 0.01 <= self.rate_hz <= 100:
            raise InputError(f"rate {self.rate_hz}: must be from 0.01 to 100 Hz")
        if self.weak_labels not in (LOCATE, WHOLE_CLIP):
            raise InputError(f"weak labels {self.weak_labels!r}: must be {LOCATE} or {WHOLE_CLIP}")
        get_method(self.method).validate(self.video)

    def infer_features(self, recordings: Sequence[Recording]) -> FeatureConfig:
        """Return the inputs, tick rate and video features that suit the labeled recordings."""
        labeled = [recording for recording in recordings if recording.label_reader]
        if not labeled:
            raise InputError(
                f"{recordings[0].path}: no labels; put NAME.csv beside each recording, or see --labels"
            )
        has_phases = _compute_median_span_s(labeled) > MIN_PHASE_S
        rate_hz = self.rate_hz or (PHASE_RATE_HZ if has_phases else GESTURE_RATE_HZ)
        method = get_method(self.method)
        features = infer_feature_config(
            labeled, rate_hz, with_optional_arms=not method.requires_all_inputs
        )
        return method.configure_features(features, self.video, has_phases=has_phases)

    def load_tables(
        self, recordings: Sequence[Recording], context: ExecutionContext
    ) -> tuple[list[FeatureTable], FeatureConfig]:
        """Return the feature tables and their configuration. Invalid recordings are skipped."""
        features = self.infer_features(recordings)
        method = get_method(self.method)
        if not method.fit_teacher:  # Only self-training can use unlabeled recordings.
            recordings = map_valid(require_labels, recordings)
        tables = load_tables(
            recordings, features, context, require_all_inputs=method.requires_all_inputs
        )
        check_table_lags(recordings, tables)
        frame_ids = find_most_common_frame_ids(tables)
        return map_valid(partial(_require_frame_ids, frame_ids), tables), features

    def fit(
        self, tables: Sequence[FeatureTable], features: FeatureConfig, context: ExecutionContext
    ) -> Model:
        """Return a model trained on the result of `load_tables`."""
        model: Model = fit_model(tables, features, self.method, context, self.weak_labels)
        return model


def _compute_median_span_s(recordings: Sequence[Recording]) -> float:
    """Return the duration-weighted median span duration, or 0 if there are only clip labels."""
    all_labels = [r.label_reader(MAX_DURATION_S) for r in recordings if r.label_reader]
    spans = [s for labels in all_labels for s in labels.task_spans if s.end_s < MAX_DURATION_S]
    point_pairs = [pair for labels in all_labels for pair in pairwise(labels.points)]
    point_gaps_s = [b.time_s - a.time_s for a, b in point_pairs if a.task != b.task]
    durations_s = np.sort([*(span.end_s - span.start_s for span in spans), *point_gaps_s])
    if not len(durations_s):
        return 0.0
    return float(durations_s[np.searchsorted(durations_s.cumsum(), durations_s.sum() / 2)])


def _require_frame_ids(expected: dict[str, str], table: FeatureTable) -> FeatureTable:
    for arm, frame_id in table.frame_ids.items():
        if frame_id and frame_id != expected[arm]:
            raise InputError(
                f"{table.name}: {arm} is in the frame {frame_id!r}, "
                f"but in {expected[arm]!r} in the other recordings"
            )
    return table
