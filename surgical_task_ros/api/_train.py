"""The `train` command."""

from pathlib import Path

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import RecognitionMethodOptions, TrainOptions
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.models.base import VideoFeatureConfig
from surgical_task_ros.models.model import Model
from surgical_task_ros.models.store.directory import save_model
from surgical_task_ros.storage.outputs import MODEL_DIRECTORY, OutputTransaction
from surgical_task_ros.training.config import TrainingConfig


@declare_command(TrainOptions)
def train(options: TrainOptions) -> Model:
    """Train a model on labeled recordings.

    Returns:
        The model, for `recognize` or a `Recognizer`.
    """
    config = build_training_config(options.method, options)
    read_config, context = options.to_read_config(), options.to_context()
    if options.out is not None:  # Fail on a conflicting output before training.
        OutputTransaction({Path(options.out): MODEL_DIRECTORY}, force=options.force)
    tables, feature_config = config.load_tables(open_recordings(options.data, read_config), context)
    model = config.fit(tables, feature_config, context)
    if options.out is not None:
        save_model(model, Path(options.out), force=options.force)
    return model


def build_training_config(method: str, options: RecognitionMethodOptions) -> TrainingConfig:
    video_config = VideoFeatureConfig(
        video_features=options.video_features or "",
        backbone=options.backbone or "",
        wavelet=VideoFeatureConfig.wavelet if options.wavelet is None else options.wavelet,
    )
    weak_labels = options.weak_labels or TrainingConfig.weak_labels
    return TrainingConfig(method, video_config, options.rate_hz or 0.0, weak_labels)
