"""Training of the autoencoder (Zhao 2018, Table I) on frames sampled from the recordings."""

from collections.abc import Mapping, Sequence

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.compute.torch_setup import resolve_device
from surgical_task_ros.core.images import HALF_SIZE, resize_image
from surgical_task_ros.core.samples import VIDEO, Array, Frame
from surgical_task_ros.features.content_area import ContentAreaTracker
from surgical_task_ros.io.recording import Recording
from surgical_task_ros.storage import cache

_MAX_RECORDINGS = 16
_MAX_FRAMES_PER_RECORDING = 24


def fit_autoencoder(
    recordings: Sequence[Recording], context: ExecutionContext
) -> Mapping[str, Array]:
    """Return the trained weights by parameter name, from the cache if possible."""
    recordings = recordings[:: -(-len(recordings) // _MAX_RECORDINGS)]
    fingerprints = [recording.get_fingerprint() for recording in recordings]
    key = cache.compute_key("autoencoder", fingerprints, context.seed, context.device)
    if weights := cache.get(key, dict):
        return weights
    device = resolve_device(context.device)
    from surgical_task_ros.segmentation.zhao.autoencoder_network import train_autoencoder

    samples = context.map_valid(_sample_frames, recordings, "sampling frames")
    weights = train_autoencoder(
        [image for half_size_images, _ in samples for image in half_size_images],
        [image for _, full_size_images in samples for image in full_size_images],
        seed=context.seed,
        device=device,
        progress=lambda fraction: context.progress("training the autoencoder", fraction),
    )
    cache.put(key, weights)
    return weights


def _sample_frames(recording: Recording) -> tuple[list[Array], list[Array]]:
    """Return evenly spaced frames at half size, and a subset of them at full size."""
    from surgical_task_ros.features.autoencoder import IMAGE_SIZE

    images: list[Array] = []
    stride = 1  # The frame count is unknown, so the stride doubles whenever the buffer is full.
    for index, frame in enumerate(recording.iter_samples([VIDEO])):
        if index % stride == 0 and isinstance(frame, Frame):
            image, content_area = frame.pixels(), ContentAreaTracker()
            content_area.update(image, 0, is_fixed=frame.is_content_area)
            images.append(resize_image(content_area.crop(image), IMAGE_SIZE))
            if len(images) == _MAX_FRAMES_PER_RECORDING:
                images, stride = images[::2], 2 * stride
    return [resize_image(image, HALF_SIZE) for image in images], images[len(images) // 4 :: 6]
