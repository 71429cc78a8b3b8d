"""Inference with the autoencoder's encoder, fused so that no full-size feature map is stored.

It duplicates `Autoencoder.encode` so that a stored segmenter runs without PyTorch (870 MB, and 3 s
to import in each worker). Encoding is 47 % of the CPU time of `segment --method tsc-scae` with given
weights. Per frame on one core of a 2 GHz Xeon, this takes 14-22 ms, PyTorch 17-20 ms, NumPy
22-33 ms and OpenCV's dnn module 34-40 ms.
"""

from collections.abc import Mapping

import numpy as np

from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.images import resize_image
from surgical_task_ros.core.samples import VIDEO, Array, Frame
from surgical_task_ros.core.synchronizer import Tick
from surgical_task_ros.features.config import LATENT_CODE, FeatureConfig
from surgical_task_ros.features.content_area import ContentAreaTracker
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.observation import Observation

IMAGE_SIZE = (640, 480)
POOL_SIZE = 4
LEAKY_RELU_SLOPE = 0.1
# The row stride of the accumulator. As a constant, it lets the compiler rule out aliasing of rows.
_STRIDE = IMAGE_SIZE[0]
_CODE_RATE_HZ = 5.0  # Ten times the cutoff frequency of the denoising.


def encode_image(bgr: Array, weights: Mapping[str, Array]) -> Array:
    """Return the 7×10 latent code of an image, with shape (70,)."""
    maps = _to_padded_planes(np.ascontiguousarray(resize_image(bgr, IMAGE_SIZE)))
    for level in range(3):
        kernels, biases = weights[f"down.{level}.weight"], weights[f"down.{level}.bias"]
        maps = _apply_encoder_layer(maps, kernels, biases)
    unpadded = maps[:, 1:-1, 1:-1].reshape(len(maps), -1)
    return np.asarray(weights["squeeze.weight"].ravel() @ unpadded + weights["squeeze.bias"])


class CodeExtractor:
    """Extracts kinematic features on every tick, and the latent code at `_CODE_RATE_HZ`."""

    def __init__(self, config: FeatureConfig, weights: Mapping[str, Array]) -> None:
        self._extract_kinematics, self._weights = FeatureExtractor(config), weights
        self._frame_stride = max(1, round(config.rate_hz / _CODE_RATE_HZ))
        self._frame_count = 0
        self._code = np.empty(0)
        self._content_area = None if config.legacy_video else ContentAreaTracker()
        self._period_s = self._frame_stride / config.rate_hz

    def __call__(self, tick: Tick) -> Observation:
        samples = dict(tick.samples)
        frame = samples.pop(VIDEO, None)
        observation = self._extract_kinematics(Tick(tick.stamp_ns, samples, tick.is_stream_start))
        assert isinstance(observation, dict)  # Only the backbone's blocks can be pending.
        if isinstance(frame, Frame):
            if self._frame_count % self._frame_stride == 0:
                self._code = encode_image(self._crop_content(frame), self._weights)
            self._frame_count += 1
            observation[LATENT_CODE] = self._code
        return observation

    def _crop_content(self, frame: Frame) -> Array:
        image = frame.pixels()
        if self._content_area is None:
            return image
        self._content_area.update(image, self._period_s, is_fixed=frame.is_content_area)
        return self._content_area.crop(image)


@jit_compile
def _to_padded_planes(bgr: Array) -> Array:
    """Return (3, height + 2, width + 2) zero-padded planes, scaled to [-0.5, 0.5]."""
    height, width = bgr.shape[:2]
    pixels = bgr.reshape(height, -1)
    planes = np.empty((3, height + 2, width + 2), np.float32)
    planes[:, 0] = planes[:, -1] = planes[:, :, 0] = planes[:, :, -1] = 0
    scale, offset = np.float32(1 / 255), np.float32(0.5)
    for y in range(height):
        row, blue, green, red = pixels[y], planes[0, y + 1], planes[1, y + 1], planes[2, y + 1]
        for x in range(width):
            blue[x + 1] = np.float32(row[3 * x]) * scale - offset
            green[x + 1] = np.float32(row[3 * x + 1]) * scale - offset
            red[x + 1] = np.float32(row[3 * x + 2]) * scale - offset
    return planes


@jit_compile
def _apply_encoder_layer(maps: Array, kernels: Array, biases: Array) -> Array:
    """Apply a 3×3 convolution, 4×4 max pooling and leaky ReLU. Input and output are zero-padded."""
    width = maps.shape[2] - 2
    pooled_height, pooled_width = (maps.shape[1] - 2) // POOL_SIZE, width // POOL_SIZE
    output = np.zeros((len(kernels), pooled_height + 2, pooled_width + 2), np.float32)
    sums = np.zeros(POOL_SIZE * _STRIDE, np.float32)
    maxima = np.empty(width, np.float32)  # Of each column of `sums`.
    for y in range(pooled_height):
        for out_channel in range(len(kernels)):
            for in_channel in range(len(maps)):
                for row in (0, 2):
                    plane, kernel = maps[in_channel], kernels[out_channel, in_channel]
                    _accumulate_two_rows(
                        plane, POOL_SIZE * y + row, kernel, sums[row * _STRIDE :], width
                    )
            for x in range(width):
                upper = max(sums[x], sums[x + _STRIDE])
                maxima[x] = max(upper, max(sums[x + 2 * _STRIDE], sums[x + 3 * _STRIDE]))
                sums[x] = sums[x + _STRIDE] = sums[x + 2 * _STRIDE] = sums[x + 3 * _STRIDE] = 0
            output_row, bias = output[out_channel, y + 1], biases[out_channel]
            for x in range(pooled_width):
                left = max(maxima[4 * x], maxima[4 * x + 1])
                value = max(left, max(maxima[4 * x + 2], maxima[4 * x + 3])) + bias
                output_row[x + 1] = max(value, value * np.float32(LEAKY_RELU_SLOPE))
    return output


@jit_compile
def _accumulate_two_rows(plane: Array, y: int, kernel: Array, sums: Array, width: int) -> None:
    """Add two output rows to `sums`. They share loads, and the nine weights still fit in registers."""
    a, b, c, d = plane[y], plane[y + 1], plane[y + 2], plane[y + 3]
    k0, k1, k2 = kernel[0, 0], kernel[0, 1], kernel[0, 2]
    k3, k4, k5 = kernel[1, 0], kernel[1, 1], kernel[1, 2]
    k6, k7, k8 = kernel[2, 0], kernel[2, 1], kernel[2, 2]
    for x in range(width):
        b0, b1, b2, c0, c1, c2 = b[x], b[x + 1], b[x + 2], c[x], c[x + 1], c[x + 2]
        above = k0 * a[x] + k1 * a[x + 1] + k2 * a[x + 2]
        below = k6 * d[x] + k7 * d[x + 1] + k8 * d[x + 2]
        sums[x] += above + k3 * b0 + k4 * b1 + k5 * b2 + k6 * c0 + k7 * c1 + k8 * c2
        sums[x + _STRIDE] += below + k0 * b0 + k1 * b1 + k2 * b2 + k3 * c0 + k4 * c1 + k5 * c2
