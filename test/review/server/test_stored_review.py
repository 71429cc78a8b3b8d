"""A review directory of a released version opens with its spans, authors and task order."""

import shutil

from support.browser import get_spans, get_task_names, wait_for_expression
from support.helpers import STORED, STORED_FORMAT_2, read_files

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels


def test_stored_review_directory_opens_without_loss(open_tab, operations, tmp_path):
    directory = shutil.copytree(STORED_FORMAT_2 / "review", tmp_path / "review")
    versions = read_files(directory / "versions")
    data = [STORED / "operation.mp4", *(operations / f"synthetic_{index}.mp4" for index in (1, 2))]
    with api.review(data, directory, inputs="kinematics", jobs=1) as server:
        page = open_tab(server.address)
        wait_for_expression(page, "backend.status === 'Saved'")
        page.click(".recording:has-text('synthetic_1')")
        assert get_spans(page)[:3] == [
            (0, 3.5, "Reach"),
            (3.5, 4.1, "cluster_2"),
            (4.1, 11.7, "Push"),
        ]
        named = [name for name in get_task_names(page) if not name.startswith("cluster_")]
        assert named == ["Reach", "Push", "Pull"]
    partial, corrected, predicted = (read_labels(directory / f"{path.stem}.csv") for path in data)
    assert [(s.start_s, s.end_s, s.task) for s in partial.ground_truth.task_spans] == [
        (0, 4.1, "Pull")
    ]
    assert [(point.time_s, point.task) for point in partial.points] == [(12, "Push")]
    assert len(corrected.ground_truth.task_spans) == 6
    assert predicted.ground_truth is None
    assert versions.items() <= read_files(directory / "versions").items()
