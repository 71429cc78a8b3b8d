"""Conversion of orientations to quaternions. Importing SciPy would double the time of `inspect`."""

import numpy as np

from surgical_task_ros.core.samples import Array

QUATERNION_FIELDS = ("qx", "qy", "qz", "qw")
EULER_FIELDS = ("roll", "pitch", "yaw")
# In order of preference. A matrix's rows and columns are numbered from 0 or from 1.
ORIENTATION_FORMS = (
    QUATERNION_FIELDS,
    *(tuple(f"r{row}{column}" for row in axes for column in axes) for axes in ("012", "123")),
    EULER_FIELDS,
)
_MAX_MATRIX_ERROR = 0.1  # In any element of R × Rᵀ. Rounding to two decimals stays far below it.


def convert_to_quaternions(values: Array) -> Array:
    """Return (n, 4) xyzw quaternions for n rows in one of `ORIENTATION_FORMS`."""
    if values.shape[1] == len(QUATERNION_FIELDS):
        return values
    if values.shape[1] == len(EULER_FIELDS):
        return _convert_euler_angles(values)
    return _convert_matrices(values)


def _convert_euler_angles(angles_rad: Array) -> Array:
    """Convert rotations about the fixed axes X, Y and Z, in that order, as in ROS's REP 103."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(angles_rad.T / 2), np.sin(angles_rad.T / 2)
    return np.column_stack(
        [
            sx * cy * cz - cx * sy * sz,
            cx * sy * cz + sx * cy * sz,
            cx * cy * sz - sx * sy * cz,
            cx * cy * cz + sx * sy * sz,
        ]
    )


def _convert_matrices(elements: Array) -> Array:
    """Convert (n, 9) row-major matrices by Shepperd's method. One that is no rotation gives NaN."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = elements.T
    outer = np.array(
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    largest_row = outer[outer.diagonal().argmax(axis=1), :, np.arange(len(elements))]
    quaternions = largest_row / np.linalg.norm(largest_row, axis=1, keepdims=True)
    matrices = elements.reshape(-1, 3, 3)
    errors = np.abs(matrices @ matrices.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    is_rotation = (errors < _MAX_MATRIX_ERROR) & (np.linalg.det(matrices) > 0)
    return np.where(is_rotation[:, None], quaternions, np.nan)
