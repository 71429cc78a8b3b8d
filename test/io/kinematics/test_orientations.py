import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.helpers import open_recording

from surgical_task_ros.core.errors import InputError

ROTATIONS = Rotation.concatenate(
    [Rotation.random(100, 0), Rotation.from_rotvec(np.pi * np.eye(3)), Rotation.identity(1)]
)
ANGLES, MATRICES = ROTATIONS.as_euler("xyz"), ROTATIONS.as_matrix().reshape(-1, 9)
EULER_NAMES = ["roll", "pitch", "yaw"]
JOINT_NAMES = ["yaw", "pitch", "insertion", "roll"]


def list_matrix_names(template, axes):
    return [template.format(row, column) for row in axes for column in axes]


def read_poses(directory, names, values, **options):
    header = ",".join(["time", *(f"PSM1_{name}" for name in ["x", "y", "z", *names])])
    rows = np.c_[np.arange(len(values)) / 10, np.full((len(values), 3), 0.1), values]
    path = directory / "a.kinematics.csv"
    np.savetxt(path, rows, delimiter=",", header=header, comments="")
    return list(open_recording(path, **options).iter_samples())


@pytest.mark.parametrize(
    ("names", "values", "options"),
    [
        (EULER_NAMES, ANGLES, {}),
        (["ee_yaw", "ee_pitch", "ee_roll"], ANGLES[:, ::-1], {}),
        ([f"{name} (deg)" for name in EULER_NAMES], np.degrees(ANGLES), {}),
        ([f"orientation.{name}_deg" for name in EULER_NAMES], np.degrees(ANGLES), {}),
        (EULER_NAMES, np.degrees(ANGLES), {"units": ["deg"]}),
        ([f"{name}_rad" for name in EULER_NAMES], ANGLES + 4 * np.pi, {"units": ["deg"]}),
        (list_matrix_names("R{}{}", "123"), MATRICES, {}),
        (list_matrix_names("r{}{}", "012"), MATRICES, {}),
        (list_matrix_names("rot_{}{}", "012"), MATRICES, {}),
        (list_matrix_names("rotation_matrix[{}][{}]", "012"), MATRICES, {}),
        (list_matrix_names("m{1}{0}", "123"), ROTATIONS.inv().as_matrix().reshape(-1, 9), {}),
        (["qx", "qy", "qz", "qw", *EULER_NAMES], np.c_[ROTATIONS.as_quat(), 0 * ANGLES], {}),
        (
            [*JOINT_NAMES, "ee_roll", "ee_pitch", "ee_yaw"],
            np.c_[np.ones((len(ANGLES), 4)), ANGLES],
            {},
        ),
    ],
)
def test_orientations_match_scipy(tmp_path, names, values, options):
    poses = read_poses(tmp_path, names, values, **options)
    actual = Rotation.from_quat([pose.orientation for pose in poses])
    assert (actual * ROTATIONS.inv()).magnitude().max() < 1e-9


@pytest.mark.parametrize(
    ("names", "values", "cause"),
    [
        (EULER_NAMES, np.degrees(ANGLES), "psm1_roll reaches .* add --units deg"),
        (["rx", "ry", "rz"], ANGLES, "psm1_rx.* do not state the convention"),
        (["euler_x", "euler_y", "euler_z"], ANGLES, "do not state the convention"),
        (["roll", "pitch"], ANGLES[:, :2], "has no column PSM1_yaw"),
        (JOINT_NAMES, ROTATIONS.as_quat(), "has no column PSM1_qx"),
        (["roll (gon)", "pitch", "yaw"], ANGLES, "the unit 'gon' of psm1_roll is unknown"),
    ],
)
def test_ambiguous_orientations_are_rejected(tmp_path, names, values, cause):
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path, names, values)


def test_matrices_that_are_no_rotations_are_skipped(tmp_path):
    matrices = MATRICES[:5] * np.array([1, 0, -1, np.nan, 1])[:, None]
    poses = read_poses(tmp_path, list_matrix_names("r{}{}", "123"), matrices)
    assert [pose.stamp_ns for pose in poses] == [0, 400_000_000]
