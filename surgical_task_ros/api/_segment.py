"""The `segment` command. Its slow imports are deferred until the previews are being written."""

from typing import TYPE_CHECKING

from surgical_task_ros.api.command import declare_command
from surgical_task_ros.api.options import SegmentationMethodOptions, SegmentOptions
from surgical_task_ros.core.options import PathLike
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.review.media_jobs import prepare_media_in_background
from surgical_task_ros.segmentation.result import Segmentation

if TYPE_CHECKING:
    from surgical_task_ros.segmentation.base import SegmentationConfig


@declare_command(SegmentOptions)
def segment(options: SegmentOptions) -> Segmentation:
    """Segment recordings without reading their labels.

    Returns:
        The segments, each recording's labels, and each cluster's most typical segment.
    """
    read_config, config = options.to_read_config(), None
    if options.model:
        from surgical_task_ros.segmentation.pipeline import add_segmenter_inputs

        config = build_segmentation_config(options.method, options, options.model)
        read_config = add_segmenter_inputs(read_config, config)
    recordings = open_recordings(options.data, read_config)
    page_recordings = recordings if options.page and options.out is not None else ()
    with prepare_media_in_background(page_recordings, options.to_context()) as media:
        from surgical_task_ros.api._segment_outputs import segment_and_write

        config = config or build_segmentation_config(options.method, options)
        return segment_and_write(options, config, recordings, media)


def build_segmentation_config(
    method: str, options: SegmentationMethodOptions, model: PathLike | None = None
) -> "SegmentationConfig":
    from surgical_task_ros.segmentation.base import SegmentationConfig

    return SegmentationConfig(
        method,
        denoise=options.denoise,
        pmdd=options.pmdd,
        autoencoder=options.autoencoder,
        model=model,
        span_s=options.span_s,
        clusters=options.clusters,
        backbone=options.backbone,
    )
