"""The settings of all FFmpeg decoders."""

import os

from surgical_task_ros.core.errors import MAX_IMAGE_SIDE

# Extra threads buffer frames while Python is busy. FFmpeg advises at most 16.
DECODER_THREADS = min(16, (os.cpu_count() or 1) + 4)
# A frame may be far larger than the header declares. FFmpeg's count includes row padding.
DECODER_OPTIONS = {"max_pixels": str((MAX_IMAGE_SIDE + 64) ** 2)}
