import shutil
from dataclasses import replace

import pytest
from support.helpers import open_recording

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.samples import to_ns
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS


def write_lagging_copy(video, directory, lag_s):
    """Copy the recording, with kinematics that are stamped `lag_s` earlier."""
    for suffix in (".mp4", ".csv"):
        shutil.copy(video.with_suffix(suffix), directory / f"lagging{suffix}")
    samples = open_recording(video).iter_samples(INPUTS[1:])
    shifted = (replace(s, stamp_ns=s.stamp_ns - to_ns(lag_s)) for s in samples)
    write_kinematics(
        directory / "lagging.kinematics.csv", INPUTS[1:], (s for s in shifted if s.stamp_ns >= 0)
    )
    return directory / "lagging.mp4"


@pytest.mark.parametrize("lag_s", [2.5, -1.5])
def test_inspect_refuses_a_lag_until_it_is_declared(held_out_video, tmp_path, lag_s):
    video = write_lagging_copy(held_out_video, tmp_path, lag_s)
    (error,) = api.inspect(video)["errors"]
    assert f"give --video-lag {lag_s}," in error
    (description,) = api.inspect(video, video_lag_s=lag_s)["recordings"]
    assert description["estimated_video_lag_s"] == lag_s


def test_inspect_reports_a_lag_within_the_tolerance(held_out_video, tmp_path):
    video = write_lagging_copy(held_out_video, tmp_path, 0.5)
    assert api.inspect(video)["recordings"][0]["estimated_video_lag_s"] == 0.5


@pytest.mark.parametrize("rate_hz", [None, 1])
def test_train_refuses_a_wrong_lag(held_out_video, tmp_path, rate_hz):
    video = write_lagging_copy(held_out_video, tmp_path, 3)
    with pytest.raises(InputError, match="by 3 s, not 1 s; give --video-lag 3,"):
        api.train(video, video_lag_s=1, rate_hz=rate_hz, video_features="flow", jobs=1)


def test_teach_refuses_a_wrong_lag(held_out_video, get_model, tmp_path):
    video = write_lagging_copy(held_out_video, tmp_path, 3)
    with pytest.raises(InputError, match="by 3 s, not 0 s; give --video-lag 3,"):
        api.teach(get_model("learned"), video, jobs=1)


def test_lag_of_a_real_trial_is_found_from_a_wrong_declaration(get_trial_path):
    # JIGSAWS's video lags by 0 to 13 frames.
    (description,) = api.inspect(get_trial_path("D002"))["recordings"]
    assert 0 <= description["estimated_video_lag_s"] <= 0.5
    (error,) = api.inspect(get_trial_path("D002"), video_lag_s=4)["errors"]
    assert 0 <= float(error.partition("--video-lag ")[2].partition(",")[0]) <= 0.5
