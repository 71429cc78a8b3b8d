"""The dVRK layouts that GR00T-H documents. Where it gives no dimension names, these are typical."""

import json

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from scipy.spatial.transform import Rotation
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.io.probe import get_duration_s, probe_streams

ROW_COUNT = 5
STATE, CARTESIAN = "observation.state", "observation.cartesian_state"
POSITIONS, JAWS = [[0.01, 0.02, 0.1], [-0.03, 0.04, 0.12]], [0.4, 0.7]
ROTATIONS = Rotation.from_euler("xyz", [[0.3, -0.5, 1.1], [-2.0, 0.2, 0.6]])
XYZW, WXYZ = "x y z qx qy qz qw", "x y z qw qx qy qz"
JOINTS = "yaw pitch insertion roll wrist_pitch wrist_yaw"
PSMS = ("PSM1", "PSM2")


def get_dimensions(template, fields, arms=PSMS, first_index=0):
    """Return the value of each dimension by name. A field that is no pose or jaw is 0.9."""
    dimensions = {}
    for index, arm in enumerate(arms, first_index):
        values = dict(
            zip(XYZW.split(), [*POSITIONS[index], *ROTATIONS[index].as_quat()], strict=True)
        )
        values |= zip(
            ["ee_roll", "ee_pitch", "ee_yaw"], ROTATIONS[index].as_euler("xyz"), strict=True
        )
        values |= dict.fromkeys(["jaw", "gripper", "gripper_pos"], JAWS[index])
        dimensions |= {template.format(arm, name): values.get(name, 0.9) for name in fields.split()}
    return dimensions


def write_dataset(root, features, *, has_names=True):
    info = {
        "codebase_version": "v2.1",
        "robot_type": "dVRK",
        "fps": 10,
        "data_path": "episode_{episode_index}.parquet",
        "features": {
            key: {"dtype": "float32", "shape": [len(row)], "names": list(row) * has_names or None}
            for key, row in features.items()
        },
    }
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/episodes.jsonl").write_text(json.dumps({"episode_index": 0, "length": ROW_COUNT}))
    rows = {key: list(row.values()) for key, row in features.items()}
    columns = {key: [row if len(row) > 1 else row[0]] * ROW_COUNT for key, row in rows.items()}
    columns |= {"frame_index": range(ROW_COUNT), "episode_index": [0] * ROW_COUNT}
    parquet.write_table(pyarrow.table(columns), root / "episode_0.parquet")
    return root


def assert_poses(dataset, arms, *, has_jaws=True):
    *_, tick = api.read(dataset)
    assert len(tick.samples) == len(arms) * (1 + has_jaws)
    for index, arm in enumerate(arms):
        pose = tick.samples[arm]
        assert pose.position == pytest.approx(POSITIONS[index], abs=1e-6)
        assert (Rotation.from_quat(pose.orientation) * ROTATIONS[index].inv()).magnitude() < 1e-6
        if has_jaws:
            assert tick.samples[f"{arm}/jaw"].angle == pytest.approx(JAWS[index])


JOINT_STATE = {STATE: get_dimensions("{}_{}", JOINTS)}
BERKELEY = {
    STATE: get_dimensions("{}_{}", f"{JOINTS} jaw"),
    CARTESIAN: get_dimensions("{}_{}", f"{XYZW} jaw"),
    "action.cartesian_state": dict.fromkeys(get_dimensions("{}_{}", f"{XYZW} jaw"), 0.5),
}
HAMLYN = {
    f"{STATE}.{side}_arm_cartesian": get_dimensions("{1}", f"{WXYZ} gripper", [side], index)
    for index, side in enumerate(["left", "right"])
}
SIDES, ROLES = ("LEFT_ARM", "RIGHT_ARM"), ("PSM_RETRACTION", "PSM_CUTTER")
SMARTS = {
    key.replace(".q", ".orientation.").replace(".pose.", ".pose.position.", ".q" not in key): {
        "value": value
    }
    for key, value in (
        get_dimensions(CARTESIAN + ".{}.pose.{}", XYZW, ["psm1", "psm2"])
        | get_dimensions(STATE + ".{}.{}", "gripper", ["psm1", "psm2"])
    ).items()
}
STANFORD = {
    STATE: get_dimensions("{}_{}", f"{JOINTS} jaw")
    | get_dimensions("{}_ee_{}", "x y z")
    | get_dimensions("{}_{}", "ee_roll ee_pitch ee_yaw")
}
SAN_DIEGO = {
    STATE: get_dimensions("{}_{}", "joint_1 gripper_pos gripper_effort", ROLES)
    | get_dimensions("{}_ee_{}", WXYZ, ROLES)
    | {"target_0_x": 3, "target_0_y": 4},
    "action": get_dimensions("d{}_{}", f"{WXYZ} gripper", ROLES),
}


@pytest.mark.parametrize(
    ("features", "arms", "has_names"),
    [
        ({STATE: get_dimensions("{}_{}", f"{XYZW} jaw")}, PSMS, True),
        (BERKELEY, PSMS, True),
        (BERKELEY, PSMS, False),
        (HAMLYN, SIDES, True),
        (HAMLYN, SIDES, False),
        (SMARTS, PSMS, True),
        (SMARTS, PSMS, False),
        (STANFORD, PSMS, True),
        (SAN_DIEGO, ROLES, True),
        ({CARTESIAN: get_dimensions("{1}", f"{XYZW} jaw", ["PSM"])}, ["PSM"], True),
    ],
)
def test_measured_poses_are_read_and_exported(tmp_path, features, arms, has_names):
    (dataset := tmp_path / "set").mkdir()
    assert_poses(write_dataset(dataset, features, has_names=has_names), arms)
    assert not any("commanded" in warning for warning in open_recording(dataset).warnings)
    api.export(dataset, tmp_path / "export", format="lerobot", rate_hz=10)
    assert_poses(tmp_path / "export", arms)


def test_actions_stand_in_for_missing_poses_with_a_warning(tmp_path):
    write_dataset(tmp_path, JOINT_STATE | {"action": get_dimensions("{}_{}", XYZW)})
    assert_poses(tmp_path, PSMS, has_jaws=False)
    assert "may be commanded poses" in open_recording(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("action", "has_names", "cause"),
    [
        (get_dimensions("{}_{}", XYZW), False, "the order of a quaternion are ambiguous"),
        (get_dimensions("delta_{}_{}", XYZW), True, "action is relative motion"),
        (dict.fromkeys(get_dimensions("{}_{}", XYZW), 1e-4), True, "seem to be relative motion"),
    ],
)
def test_ambiguous_actions_are_rejected(tmp_path, action, has_names, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(
            write_dataset(tmp_path, JOINT_STATE | {"action": action}, has_names=has_names)
        )


def test_euler_angles_give_4_s_with_video_and_psm1(copy_case):
    recording = open_recording(copy_case("euler-angles") / "set")
    assert recording.inputs == ("video", "PSM1", "PSM1/jaw")
    assert get_duration_s(probe_streams(recording)) == pytest.approx(4)
    *_, pose = recording.iter_samples(["PSM1"])
    np.testing.assert_allclose(Rotation.from_quat(pose.orientation).as_rotvec(), [0, 0, 1.17])


def test_video_window_is_limited_to_the_episode_rows(copy_case):
    dataset = copy_case("episode-window") / "set"
    first, second = api.inspect(dataset)["recordings"]
    assert (first["duration_s"], second["duration_s"]) == pytest.approx((4, 4))
    assert "70 frames" in str(first) and "frames of" not in str(second)


@pytest.mark.parametrize("row_count", [30, 60])
def test_video_file_is_compared_with_the_episode_length(copy_case, row_count):
    dataset = copy_case("euler-angles") / "set"
    metadata = {"episode_index": 0, "length": row_count}
    (dataset / "meta/episodes.jsonl").write_text(json.dumps(metadata))
    if row_count < 40:
        assert len(list(open_recording(dataset).iter_samples(["video"]))) == row_count
    else:
        with pytest.raises(InputError, match=r"has 40 frames of .* for 60 rows"):
            open_recording(dataset)
