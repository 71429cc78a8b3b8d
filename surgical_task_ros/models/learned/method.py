"""The learned method's `RecognitionMethod`. The trainer is imported only when it is used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.torch_setup import require_torch
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Array
from surgical_task_ros.features.backbone.sources import use_backbone
from surgical_task_ros.features.config import BACKBONE, FLOW, FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.base import (
    FitResult,
    RecognitionMethod,
    TrainingSet,
    VideoFeatureConfig,
)
from surgical_task_ros.models.examples import Example, find_nearest_classes
from surgical_task_ros.models.learned.archiving import extend_archives
from surgical_task_ros.models.learned.classifier import DistanceClassifier
from surgical_task_ros.models.learned.config import LearnedConfig
from surgical_task_ros.models.learned.encoder import LearnedEncoder
from surgical_task_ros.models.model import Encoder


@dataclass(frozen=True)
class LearnedTeacher:
    encoder: LearnedEncoder
    classifier: DistanceClassifier
    classes: Array  # (classes, tasks), in the order of the predicted columns.

    def predict(self, table: FeatureTable) -> Array:
        """Return the (ticks, classes) logits of a whole recording."""
        blocks = self.encoder.blocks
        batches = [batch for batch in table.iter_batches() if set(batch.blocks) & set(blocks)]
        probabilities = np.zeros((len(table), len(self.classes)))
        if batches:
            parts = self.classifier.predict_classes(list(self.encoder.predict(batches)))
            rows = table.get_any_block_mask(blocks)
            columns = find_nearest_classes(self.classifier.classes, self.classes)
            probabilities[np.ix_(rows, columns)] = np.concatenate(list(parts))
        return np.asarray(np.log(probabilities + 1e-6))


@dataclass(frozen=True)
class LearnedMethod:
    config: LearnedConfig

    requires_all_inputs = False
    supports_new_tasks = True
    is_calibrated = True
    trains_networks = True

    def validate(self, options: VideoFeatureConfig) -> None:
        if options.wavelet != VideoFeatureConfig().wavelet:
            raise InputError(f"--wavelet {options.wavelet}: requires --method quellec")
        if options.backbone and options.video_features == FLOW:
            raise InputError("--backbone: cannot be combined with --video-features flow")
        if options.video_features not in ("", FLOW, BACKBONE):
            raise InputError(
                f"--video-features {options.video_features!r}: choose {FLOW} or {BACKBONE}"
            )
        require_torch()

    def configure_features(
        self, features: FeatureConfig, options: VideoFeatureConfig, *, has_phases: bool
    ) -> FeatureConfig:
        video = options.video_features or (BACKBONE if has_phases or options.backbone else FLOW)
        if video != BACKBONE or VIDEO not in features.inputs:
            return replace(features, video=video)
        features = use_backbone(features, options.backbone)
        # At a higher rate, a table would repeat each image's patches for several ticks.
        patch_count = self.config.patches.patch_count if features.backbone_stride == 1 else 0
        return replace(features, patch_count=patch_count)

    def get_default_k(self, entry_count: int) -> int:
        return self.config.get_default_k(entry_count)

    def fit(self, data: TrainingSet, context: ExecutionContext) -> FitResult:
        from surgical_task_ros.models.learned.selection import select_phase_config
        from surgical_task_ros.models.learned.trainer import fit_encoder_and_archives

        config = self.config.with_phases(select_phase_config(data, self.config, context))
        encoder, archives = fit_encoder_and_archives(data, config, context, "training")
        return FitResult(encoder, archives, config.temperature, config.costs)

    def fit_teacher(
        self, data: TrainingSet, context: ExecutionContext, stage: str
    ) -> LearnedTeacher:
        from surgical_task_ros.models.learned.selection import get_default_phase_config
        from surgical_task_ros.models.learned.trainer import fit_classifier

        config = self.config.with_phases(get_default_phase_config(data, self.config))
        # A teacher makes no forecast, and the seed spans around points do not end with their tasks.
        config = replace(config, kinematic_members=1, video_members=1, horizons_s=())
        return LearnedTeacher(*fit_classifier(data, config, context, stage), data.classes)

    def update(
        self,
        encoder: Encoder,
        archives: Sequence[Archive],
        examples: Sequence[Example],
        tasks: Sequence[str],
    ) -> list[Archive]:
        assert isinstance(encoder, LearnedEncoder)
        return extend_archives(encoder, archives, examples, tasks, self.config)


METHOD: RecognitionMethod = LearnedMethod(LearnedConfig())
