"""Which inputs the commands that write a page read, and which they copy to it."""

import pytest
from support.browser import wait_for_expression

from surgical_task_ros import api
from surgical_task_ros.review.page_data import parse_data_script

PAGE_WRITERS = {
    "report": api.report,
    "segment": lambda data, out, **options: api.segment(data, out, method="gmm", **options),
    "evaluate": lambda data, out, **options: api.evaluate(
        data, method="gmm", report=out, **options
    ),
}


@pytest.mark.parametrize("command", PAGE_WRITERS)
def test_excluded_video_is_not_written(command, held_out_video, tmp_path):
    PAGE_WRITERS[command](held_out_video, tmp_path, inputs="kinematics", jobs=1)
    suffixes = {path.suffix for path in (tmp_path / "review").rglob("*")}
    assert suffixes == {"", ".css", ".csv", ".js", ".txt"}


def test_rewritten_page_drops_excluded_video_and_gives_the_reason(
    open_tab, held_out_video, tmp_path
):
    api.report(held_out_video, tmp_path, jobs=1)
    assert len(list(tmp_path.rglob("*.mp4"))) == 1
    page = open_tab(api.report(held_out_video, tmp_path, inputs="kinematics", force=True, jobs=1))
    assert not list(tmp_path.rglob("*.mp4"))
    assert "video was excluded by --inputs" in page.inner_text("#no-video")
    page.click("#play")
    wait_for_expression(page, "player.time > 0.2")


def test_report_reads_the_arms_of_the_model_and_keeps_the_video(video_copy, tmp_path, short_search):
    table = video_copy.with_suffix(".kinematics.csv")
    table.write_text(table.read_text().replace("PSM1", "left").replace("PSM2", "right"))
    model = api.train(video_copy, method="quellec", inputs="kinematics", arms="left,right", jobs=1)
    expected_spans = sorted(api.recognize(model, video_copy).labels.spans)
    api.report(video_copy, tmp_path / "out", model=model, jobs=1)
    (recording,) = parse_data_script((tmp_path / "out" / "review" / "data.js").read_text())[
        "recordings"
    ]
    assert recording["predicted"] == [
        [round(span.start_s, 3), round(span.end_s, 3), span.task] for span in expected_spans
    ]
    assert (tmp_path / "out" / recording["preview"]).exists()
