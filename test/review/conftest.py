from contextlib import ExitStack
from functools import partial

import pytest
from support import browser

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import write_labels


@pytest.fixture(scope="module")
def chromium():
    if not browser.CHROMIUM:
        pytest.skip("needs Chromium")
    with browser.launch_chromium() as instance:
        yield instance


@pytest.fixture
def open_tab(chromium):
    """Return a function that opens a file or URL in a new tab of one browser profile."""
    with browser.open_profile(chromium) as context:
        yield partial(browser.open_tab, context)


@pytest.fixture(params=["served", "static"])
def open_page(request, open_tab, tmp_path):
    """Return a function that opens a served or static page, with `tmp_path / "out"` as output."""
    with ExitStack() as servers:

        def open_either_page(data):
            if request.param == "static":
                return open_tab(api.report(data, tmp_path / "out"))
            server = api.review(data, tmp_path / "out", inputs="kinematics", jobs=1)
            page = open_tab(servers.enter_context(server).address)
            browser.wait_until_saved(page)
            return page

        yield open_either_page


@pytest.fixture
def open_labeled_page(open_tab, video_copy, tmp_path):
    """Return a function that opens the static page of a 20 s recording with the given spans."""

    def open_with_spans(*rows, is_predicted=False):
        labels = Labels(tuple(Span(*row) for row in rows), is_predicted=is_predicted)
        write_labels(video_copy.with_suffix(".csv"), labels)
        return open_tab(api.report(video_copy, tmp_path / "page"))

    return open_with_spans
