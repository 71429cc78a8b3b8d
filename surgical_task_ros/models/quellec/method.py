"""The `RecognitionMethod` of Quellec's method. The trainer is imported only when it is used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.config import WAVELET_MOTION, FeatureConfig
from surgical_task_ros.models.archive import Archive
from surgical_task_ros.models.base import (
    FitResult,
    RecognitionMethod,
    TrainingSet,
    VideoFeatureConfig,
)
from surgical_task_ros.models.examples import Example
from surgical_task_ros.models.model import Encoder
from surgical_task_ros.models.quellec.archiving import build_archives
from surgical_task_ros.models.quellec.config import QuellecConfig
from surgical_task_ros.models.quellec.encoder import QuellecEncoder


@dataclass(frozen=True)
class QuellecMethod:
    config: QuellecConfig

    requires_all_inputs = True
    supports_new_tasks = False  # Each task requires a fitted temporal setup and weights.
    is_calibrated = False
    trains_networks = False
    fit_teacher = None

    def validate(self, options: VideoFeatureConfig) -> None:
        import pywt

        if options.backbone or options.video_features:
            raise InputError("--backbone and --video-features: require --method learned")
        if options.wavelet not in pywt.wavelist(kind="discrete"):
            raise InputError(f"--wavelet {options.wavelet!r}: not a discrete wavelet of PyWavelets")

    def configure_features(
        self, features: FeatureConfig, options: VideoFeatureConfig, *, has_phases: bool
    ) -> FeatureConfig:
        return replace(
            features, video=WAVELET_MOTION, wavelet=options.wavelet, consecutive_frames=True
        )

    def get_default_k(self, entry_count: int) -> int:
        return self.config.k

    def fit(self, data: TrainingSet, context: ExecutionContext) -> FitResult:
        from surgical_task_ros.models.quellec.trainer import fit_encoder  # It imports Numba.

        encoder = fit_encoder(data, self.config, context)
        keys = dict(zip(data.tasks, encoder.projections, strict=True))
        archives = build_archives(encoder, keys, data.labeled, data.tasks, self.config)
        return FitResult(encoder, archives, self.config.temperature, self.config.costs)

    def update(
        self,
        encoder: Encoder,
        archives: Sequence[Archive],
        examples: Sequence[Example],
        tasks: Sequence[str],
    ) -> list[Archive]:
        assert isinstance(encoder, QuellecEncoder)
        keys = {archive.task: archive.encoder for archive in archives}
        added = build_archives(encoder, keys, examples, tasks, self.config, len(archives[0]))
        return [old.concatenate(new) for old, new in zip(archives, added, strict=True)]


METHOD: RecognitionMethod = QuellecMethod(QuellecConfig())
