"""Preprocessing of a backbone's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from surgical_task_ros.core.samples import Array

# ImageNet's values, for a network that declares none.
_DEFAULT_CONFIG: dict[str, Any] = {
    "size": 224,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


@dataclass(frozen=True)
class Preprocessing:
    size: Sequence[int]  # Width and height.
    scale: float
    mean: Sequence[float] | float
    std: Sequence[float] | float

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Preprocessing":
        """Return the preprocessing that is declared in a `preprocessor_config.json`."""
        config = _DEFAULT_CONFIG | config
        scale = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
        if not config.get("do_normalize", True):
            return cls(_get_input_size(config), scale, 0, 1)
        return cls(_get_input_size(config), scale, config["image_mean"], config["image_std"])

    def resize(self, bgr: Array) -> Array:
        """Return a copy at the input size. It is not cropped, because tools enter at the edges."""
        return cv2.resize(bgr, tuple(self.size), interpolation=cv2.INTER_AREA)

    def normalize(self, images: Sequence[Array], batch_size: int) -> Array:
        """Return resized BGR `images` as (`batch_size`, 3, height, width) RGB, padded with zeros."""
        levels = np.arange(256)[:, None].repeat(3, axis=1)
        lookup_tables = (levels * self.scale - np.array(self.mean)) / np.array(self.std)
        lookup_tables = np.ascontiguousarray(lookup_tables.T, np.float32)
        pixels = np.zeros((batch_size, 3, *images[0].shape[:2]), np.float32)
        for index, image in enumerate(images):
            for channel, plane in enumerate(cv2.split(image)[::-1]):
                pixels[index, channel] = cv2.LUT(plane, lookup_tables[channel])
        return pixels

    def create_example(self) -> Array:
        """Return the input for one black image."""
        return self.normalize([self.resize(np.zeros((1, 1, 3), np.uint8))], 1)


def _get_input_size(config: dict[str, Any]) -> tuple[int, int]:
    has_crop = config.get("do_center_crop", True) and "crop_size" in config
    size = config["crop_size" if has_crop else "size"]
    if isinstance(size, int):
        return size, size
    side = size.get("shortest_edge")
    return size.get("width", side), size.get("height", side)
