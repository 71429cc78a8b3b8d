import numpy as np
from scipy.spatial.transform import Rotation

from surgical_task_ros.core.samples import Pose
from surgical_task_ros.features.kinematics import (
    ANGULAR_VELOCITY,
    VELOCITY,
    X_AXIS,
    ArmStateExtractor,
)


def test_velocities_are_invariant_to_quaternion_sign():
    first, angular_velocity = Rotation.random(random_state=0), np.array([0.3, -1.0, 2.0])
    second = Rotation.from_rotvec(0.1 * angular_velocity) * first
    extract_state = ArmStateExtractor()
    extract_state(Pose(0, "PSM1", (0, 0, 0), first.as_quat()), 0)
    state = extract_state(Pose(0, "PSM1", (0.01, 0, 0), -second.as_quat()), 0.1)
    np.testing.assert_allclose(
        state[[VELOCITY, ANGULAR_VELOCITY]], [(0.1, 0, 0), angular_velocity], atol=1e-6
    )
    np.testing.assert_allclose(state[X_AXIS:VELOCITY], second.as_matrix().T, atol=1e-6)
