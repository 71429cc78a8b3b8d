"""Seeking, saving and the export in real Firefox, driven by Mozilla's Marionette."""

import pytest
from support.browser import FIREFOX, wait_until

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels

pytestmark = pytest.mark.skipif(not FIREFOX, reason="needs Firefox")
ENTER, BACKSPACE = "\ue007", "\ue003"
VIDEO = "document.querySelector('#video')"


@pytest.fixture
def firefox(tmp_path):
    """A Firefox driver whose proxy is a closed local port, so that it reaches only this machine."""
    preferences = {
        "browser.download.alwaysOpenPanel": False,  # It would take the focus from the page.
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "network.proxy.type": 1,
        **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
        **{f"network.proxy.{kind}_port": 1 for kind in ("http", "ssl")},
    }
    log_path = str(tmp_path / "firefox.log")
    marionette = pytest.importorskip("marionette_driver.marionette", exc_type=ImportError)
    driver = marionette.Marionette(
        app="fxdesktop", bin=FIREFOX, port=0, headless=True, prefs=preferences, gecko_log=log_path
    )
    driver.start_session()
    driver.set_window_rect(width=1366, height=768)
    yield driver
    driver.quit(in_app=False, clean=True)


def test_static_and_served_pages_seek_save_and_export(firefox, video_copy, tmp_path):
    def wait_for_condition(condition):
        return wait_until(lambda: firefox.execute_script(f"return {condition}"))

    def query_text(selector):
        return f"document.querySelector('{selector}').textContent"

    def click(selector):
        firefox.find_element("css selector", selector).click()

    write_labels(video_copy.with_suffix(".csv"), Labels((Span(2, 6, "a"),)))
    expected, export = Labels((Span(2, 6, "Knot"),)), tmp_path / "labels.csv"
    with api.review(video_copy, out := tmp_path / "out", jobs=1) as server:
        for address in (api.report(video_copy, tmp_path / "page").as_uri(), server.address):
            firefox.navigate(address)
            assert wait_for_condition(
                f"{VIDEO}.videoWidth > 0 && /0:1/.test({query_text('#clock')})"
            )
            assert wait_for_condition("document.querySelector('#timeline').clientHeight > 100")
            assert wait_for_condition(f"!/Not connected/.test({query_text('#save-status')})")
            click(".ruler")
            is_at_midpoint = f"Math.abs({VIDEO}.currentTime - {VIDEO}.duration / 2) < 0.2"
            assert wait_for_condition(
                f"{is_at_midpoint} && !{VIDEO}.seeking && {VIDEO}.readyState > 1"
            )
            click(".span .body")
            assert wait_for_condition("document.querySelector('#label').value === 'a'")
            firefox.find_element("id", "label").send_keys(f"{BACKSPACE}Knot{ENTER}")
            assert wait_for_condition(
                f"/Knot/.test({query_text('.span')}) && !/Saving/.test({query_text('#save-status')})"
            )
            firefox.refresh()
            click("#export")
            assert wait_until(lambda: export.exists() and export.stat().st_size)
            assert read_labels(export) == expected
            export.unlink()
    assert read_labels(out / f"{video_copy.stem}.csv") == expected


def test_static_page_stores_authors_tasks_and_discarded_edits(firefox, video_copy, tmp_path):
    def click(selector):
        firefox.find_element("css selector", selector).click()

    def load_page():
        firefox.navigate(address)
        script = "return document.querySelector('#timeline').clientHeight > 100"
        assert wait_until(lambda: firefox.execute_script(script))

    def get_texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.value ?? e.textContent)"
        return firefox.execute_script(script, [selector])

    spans = (Span(2, 6, "a"), Span(6, 9, "b"))
    write_labels(video_copy.with_suffix(".csv"), Labels(spans, is_predicted=True))
    address = api.report(video_copy, tmp_path / "page").as_uri()
    load_page()
    firefox.find_element("id", "new-task").send_keys(f"Added{ENTER}")
    for name in ("First", "Second"):
        click(".span .body")
        firefox.find_element("id", "label").send_keys(f"{BACKSPACE}{name}{ENTER}")
        click("#discard")
        firefox.switch_to_alert().accept()
        assert wait_until(lambda: get_texts(".span text") == ["a", "b"])
    for name in ("Second", "First"):
        load_page()
        click("#restore")
        assert get_texts(".span text") == [name, "b"]
    load_page()
    click("#corrected input")
    assert get_texts(".span.predicted text") == ["b"]
    assert get_texts(".task input") == ["b", "Added", "First"]
    assert get_texts(".task kbd") == ["2", "3", "4"]
