import numpy as np
import pytest
from support.helpers import open_recording

from surgical_task_ros.core.samples import compute_rotation_axes

HEADER_WITHOUT_UNITS = "time,PSM1_x,PSM1_y,PSM1_z,PSM1_qx,PSM1_qy,PSM1_qz,PSM1_qw,PSM1_jaw"


def write_kinematics_csv(path, header, period, position, jaw):
    rows = (f"{index * period},{position},0,0,0,0,0,1,{jaw}\n" for index in range(40))
    path.write_text(header + "\n" + "".join(rows))
    return path


@pytest.mark.parametrize("style", [" ({})", " [{}]", "_{}"])
def test_unit_in_header_is_applied(tmp_path, style):
    units = ["ms", "mm", "mm", "mm", "", "", "", "", "deg"]
    header = ",".join(
        name + (style.format(unit) if unit else "")
        for name, unit in zip(HEADER_WITHOUT_UNITS.split(","), units, strict=True)
    )
    *_, pose, jaw = open_recording(
        write_kinematics_csv(tmp_path / "a.kinematics.csv", header, 50, 35, 90)
    ).iter_samples()
    assert (pose.stamp_ns, pose.position[0], jaw.angle) == pytest.approx(
        (1.95e9, 0.035, 1.5708), 1e-4
    )


@pytest.mark.parametrize(
    ("period", "position", "cause"),
    [
        (33, 0.1, "milliseconds"),
        (0.033 / 86400, 0.1, "fractions of a day"),
        (0.1, 35, "millimeters"),
    ],
)
def test_implausible_kinematics_are_rejected_with_the_likely_cause(
    tmp_path, run_invalid_command, period, position, cause
):
    assert cause in run_invalid_command(
        "inspect",
        write_kinematics_csv(
            tmp_path / "a.kinematics.csv", HEADER_WITHOUT_UNITS, period, position, 0
        ),
    )


def test_jigsaws_slave_left_is_psm1(get_trial_path, data_root):
    row = np.loadtxt(
        data_root / "jigsaws/Suturing/kinematics/AllGestures/Suturing_B001.txt", max_rows=1
    )
    pose = next(open_recording(get_trial_path("B001")).iter_samples(["PSM1"]))
    assert list(pose.position) == row[38:41].tolist()
    np.testing.assert_allclose(
        np.transpose(compute_rotation_axes(pose.orientation)).ravel(), row[41:50], atol=2e-3
    )
