"""A left-handed surgeon is detected, and recognized with `mirror`."""

import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.helpers import open_recording
from support.motion import reflect_kinematics, simulate_kinematics

from surgical_task_ros import api
from surgical_task_ros.api import Frame, InputError, Pose, Recognizer, Status
from surgical_task_ros.core.mirror import Mirror
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.features.mirror import MirrorAligner
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, Operation

SAMPLES = simulate_kinematics()


@pytest.mark.parametrize("axis", range(3))
def test_reflection_is_along_the_axis_that_separates_the_tools(axis):
    offset = np.eye(3)[axis] * [[0.02], [0.5]]
    mirror = Mirror.from_mean_poses({"A": offset + 0.1, "B": 0.1 - offset}, {"A": "a", "B": "b"})
    rotation = Rotation.from_rotvec([0.3, -0.8, 0.5])
    pose = Pose(1, "A", (1.0, 2.0, 3.0), tuple(rotation.as_quat()), "a")
    reflected, matrix = mirror.apply(pose), np.eye(3) - 2 * np.diag(np.eye(3)[axis])
    assert (reflected.arm, reflected.frame_id) == ("B", "b")
    np.testing.assert_allclose(reflected.position, matrix @ pose.position)
    shaft = Rotation.from_quat(reflected.orientation).apply([0, 0, 1])
    np.testing.assert_allclose(shaft, matrix @ rotation.apply([0, 0, 1]))
    restored = Rotation.from_quat(mirror.apply(reflected).orientation)
    np.testing.assert_allclose(restored.as_matrix(), rotation.as_matrix())


def test_images_are_flipped_left_to_right():
    image = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    frame = Mirror.from_mean_poses({}, {}).apply(Frame.of(0, image))
    assert (
        frame.pixels().tolist() == frame.get_subsampled_rows().tolist() == image[:, ::-1].tolist()
    )


@pytest.mark.parametrize(
    "offsets", [[[0, 0, 0]] * 2, [[-0.12, 0, 0]] * 2, [[-0.12, 0, -0.04], [-0.12, 0, 0.04]]]
)
def test_alignment_restores_the_origin_the_middle_plane_and_separate_origins(offsets):
    centers = {"A": [0.04, 0, -0.01], "B": [0.08, 0, -0.05]}
    mean_poses = {
        "A": np.array([centers["A"], [1, 0, 0]]),
        "B": np.array([centers["B"], [-1, 0, 0]]),
    }
    rng = np.random.default_rng(0)
    expected = {arm: rng.normal(center, 0.005, (20, 8, 3)) for arm, center in centers.items()}
    blocks = {arm: values.copy() for arm, values in expected.items()}
    for values, offset in zip(blocks.values(), offsets, strict=True):
        values[:, 0] += offset
    for arm, values in MirrorAligner(mean_poses).update(blocks).items():
        np.testing.assert_allclose(values, expected[arm], atol=1e-6)


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_mirrored_motion_is_not_ok_and_mirror_restores_the_results(get_model, method):
    model = api.load_model(get_model(method, "kinematics"))
    left_handed = list(reflect_kinematics(SAMPLES))
    results = list(Recognizer(model).run(left_handed))[:-1]
    late_results = [result for result in results if result.stamp_ns > 6 * NS_PER_S]
    assert {result.status for result in late_results} == {Status.UNFAMILIAR}
    assert "mirror" in late_results[0].faults[0].message()
    expected = list(Recognizer(model).run(SAMPLES))
    restored = list(Recognizer(model, mirror=True).run(left_handed))
    assert {result.status for result in (*expected[:-1], *restored[:-1])} == {Status.OK}
    is_equal = [a.current_task == b.current_task for a, b in zip(restored, expected, strict=True)]
    assert np.mean(is_equal) > 0.97


def test_mirror_of_a_mirrored_conversion_restores_video_and_kinematics(
    get_model, held_out_video, tmp_path
):
    api.convert(held_out_video, bag := tmp_path / "left_handed", mirror=True)
    for hindsight in (False, True):
        expected = api.recognize(get_model(), held_out_video, hindsight=hindsight)
        restored = api.recognize(get_model(), bag, mirror=True, hindsight=hindsight)
        assert set(restored.statuses) == {Status.OK}
        assert np.mean(restored.current_tasks == expected.current_tasks) > 0.97
    assert api.recognize(get_model(), bag).statuses[-1] == Status.UNFAMILIAR


def test_training_mixes_both_kinds_by_the_mirror_column(
    operations, get_model, held_out_video, tmp_path
):
    for seed in range(1, 5):
        samples = simulate_kinematics(Operation(seed, 2))
        samples = reflect_kinematics(samples) if seed > 1 else samples
        write_kinematics(tmp_path / f"synthetic_{seed}.kinematics.csv", INPUTS[1:], samples)
        shutil.copy(operations / f"synthetic_{seed}.csv", tmp_path)
    rows = [
        "recording,mirror",
        "synthetic_1,",
        "synthetic_2,yes",
        "synthetic_3,TRUE",
        "synthetic_4,1",
    ]
    (tmp_path / "recordings.csv").write_text("\n".join(rows))
    timeline = api.recognize(api.train(tmp_path), held_out_video, inputs="kinematics")
    assert set(timeline.statuses) == {Status.OK}
    expected = api.recognize(get_model(inputs="kinematics"), held_out_video)
    assert np.mean(timeline.current_tasks == expected.current_tasks) > 0.9
    (tmp_path / "recordings.csv").write_text("recording,mirror\nsynthetic_1,left")
    with pytest.raises(InputError, match="mirror must be yes or no; got 'left'"):
        open_recording(tmp_path / "synthetic_1.kinematics.csv")


def test_arms_with_different_jaws_cannot_be_mirrored(tmp_path):
    samples = [sample for sample in SAMPLES[:400] if sample.input != "PSM2/jaw"]
    write_kinematics(path := tmp_path / "a.kinematics.csv", INPUTS[1:-1], samples)
    with pytest.raises(InputError, match="PSM1 has a jaw and PSM2 has none"):
        open_recording(path, mirror=True)
