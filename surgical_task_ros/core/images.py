"""Image downscaling. Video features use a fixed working size, whatever the camera's resolution."""

import cv2

from surgical_task_ros.core.samples import Array

WORKING_SIZE = (320, 240)
HALF_SIZE = (160, 120)
_MIN_DECIMATED_HEIGHT = 960  # From this height, every second row suffices and halves the cost.


def resize_image(image: Array, size: tuple[int, int]) -> Array:
    """Return `image` at `size` (width, height). It is halved first: OpenCV's fastest area filter."""
    if len(image) >= max(_MIN_DECIMATED_HEIGHT, 4 * size[1]):
        image = image[::2]
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        height, width = image.shape[0] // 2, image.shape[1] // 2
        cropped = image[: 2 * height, : 2 * width]
        image = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
    return image if image.shape[1::-1] == size else cv2.resize(image, size)
