"""The `SegmentationMethod` of `tsc-scae`, `tsc` and `gmm`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from threadpoolctl import threadpool_limits

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import VIDEO, Array
from surgical_task_ros.features.config import LATENT_CODE, FeatureConfig
from surgical_task_ros.features.loading import infer_feature_config, load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.segmentation.base import SegmentationConfig, SegmentationMethod
from surgical_task_ros.segmentation.pmdd import PmddConfig
from surgical_task_ros.segmentation.segmenter import Segmenter
from surgical_task_ros.segmentation.signals import skip_short_tables
from surgical_task_ros.segmentation.zhao.autoencoder_trainer import fit_autoencoder
from surgical_task_ros.segmentation.zhao.config import ZhaoConfig
from surgical_task_ros.segmentation.zhao.trainer import fit_clusterer


@dataclass(frozen=True)
class ZhaoMethod:
    config: ZhaoConfig

    supported_options = ("denoise", "pmdd", "autoencoder")

    def fit(
        self,
        recordings: Sequence[Recording],
        options: SegmentationConfig,
        context: ExecutionContext,
        autoencoder: Mapping[str, Array] | None = None,
    ) -> tuple[Segmenter, list[FeatureTable]]:
        features = infer_feature_config(recordings, self.config.rate_hz, LATENT_CODE)
        if options.method == "tsc":
            if not (kinematics := tuple(name for name in features.inputs if name != VIDEO)):
                raise InputError(
                    f"{recordings[0].path}: has no kinematics, which the method tsc requires"
                )
            features = replace(features, inputs=kinematics)
        if VIDEO not in features.inputs:
            autoencoder = None
        elif not options.autoencoder:
            video_recordings = [recording for recording in recordings if VIDEO in recording.inputs]
            autoencoder = fit_autoencoder(video_recordings, context)
        elif not autoencoder:
            raise InputError(f"--autoencoder {options.autoencoder}: contains no autoencoder")
        tables = skip_short_tables(
            load_tables(recordings, features, context, require_all_inputs=True, weights=autoencoder)
        )
        segmenter = self.fit_tables(tables, features, options, context)
        return replace(segmenter, autoencoder=autoencoder), tables

    def fit_tables(
        self,
        tables: Sequence[FeatureTable],
        features: FeatureConfig,
        options: SegmentationConfig,
        context: ExecutionContext,
    ) -> Segmenter:
        """Return a segmenter fitted on precomputed features, with no autoencoder attached."""
        is_full_method = options.method == "tsc-scae"
        use_pmdd = is_full_method if options.pmdd is None else options.pmdd
        context.progress("clustering", 0)
        with threadpool_limits(1):
            clusterer = fit_clusterer(
                tables,
                features.inputs,
                self.config,
                is_gmm=options.method == "gmm",
                denoise=is_full_method if options.denoise is None else options.denoise,
                seed=context.seed,
            )
        context.progress("clustering", 1)
        return Segmenter(options.method, features, clusterer, PmddConfig() if use_pmdd else None)


METHOD: SegmentationMethod = ZhaoMethod(ZhaoConfig())
