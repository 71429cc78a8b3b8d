"""The `SegmentationMethod` of `auto`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from threadpoolctl import threadpool_limits

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.segmentation.auto.clusterer import select_level
from surgical_task_ros.segmentation.auto.config import AutoConfig
from surgical_task_ros.segmentation.auto.features import select_features
from surgical_task_ros.segmentation.auto.trainer import fit_clusterer
from surgical_task_ros.segmentation.base import SegmentationConfig, SegmentationMethod
from surgical_task_ros.segmentation.pmdd import PmddConfig
from surgical_task_ros.segmentation.segmenter import Segmenter
from surgical_task_ros.segmentation.signals import skip_short_tables


@dataclass(frozen=True)
class AutoMethod:
    config: AutoConfig

    supported_options = ("span_s", "clusters", "backbone", "pmdd")

    def fit(
        self,
        recordings: Sequence[Recording],
        options: SegmentationConfig,
        context: ExecutionContext,
        autoencoder: Mapping[str, Array] | None = None,
    ) -> tuple[Segmenter, list[FeatureTable]]:
        features = select_features(recordings, options.span_s, options.backbone, self.config)
        tables = skip_short_tables(
            load_tables(recordings, features, context, require_all_inputs=False)
        )
        return self.fit_tables(tables, features, options, context), tables

    def fit_tables(
        self,
        tables: Sequence[FeatureTable],
        features: FeatureConfig,
        options: SegmentationConfig,
        context: ExecutionContext,
    ) -> Segmenter:
        """Return a segmenter fitted on precomputed features."""
        progress = partial(context.progress, "clustering")
        progress(0)
        with threadpool_limits(1):
            clusterer = fit_clusterer(
                tables, features.inputs, self.config, context.seed, progress, options.span_s
            )
        pmdd = PmddConfig() if options.pmdd else None
        return select_level(Segmenter(options.method, features, clusterer, pmdd), options)


METHOD: SegmentationMethod = AutoMethod(AutoConfig())
