"""The `review` command, tested with real servers in real Chromium."""

import http.client
import json
import shutil
import signal
import subprocess
import sys
import uuid
from urllib.parse import urlsplit

import psutil
import pytest
from support.browser import (
    get_spans,
    get_task_names,
    relabel,
    rename_task,
    wait_for_expression,
    wait_until,
)
from support.helpers import read_files

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.review.server.label_directory import LabelDirectory
from surgical_task_ros.review.suggestions.authorship import get_manual_spans

FAST_OPTIONS = {"inputs": "kinematics", "jobs": 1}
ABC_SPANS = Labels((Span(0, 4, "a"), Span(4, 8, "b"), Span(8, 14, "c")))
IS_SAVED = "backend.status === 'Saved'"


def send_get_request(address, path=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request("GET", parts.path if path is None else path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def read_tasks(label_path):
    return [span.task for span in read_labels(label_path).spans]


@pytest.fixture
def served(video_copy, tmp_path):
    write_labels(video_copy.with_suffix(".csv"), ABC_SPANS)
    with api.review(video_copy, tmp_path / "out", **FAST_OPTIONS) as server:
        yield server.address, tmp_path / "out" / f"{video_copy.stem}.csv"


def test_command_listens_on_loopback_and_exits_cleanly_on_sigterm(video_copy, tmp_path):
    command = [sys.executable, "-m", "surgical_task_ros.cli", "review", video_copy, "--json"]
    with psutil.Popen([*command, "--out", tmp_path / "out"], stdout=subprocess.PIPE) as process:
        try:
            address = json.loads(b"".join(process.stdout.readline() for _ in range(4)))["address"]
            assert send_get_request(address)[0] == 200
            listening_ips = [
                socket.laddr.ip for socket in process.net_connections() if not socket.raddr
            ]
            assert listening_ips == ["127.0.0.1"]
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def test_requests_require_a_valid_token_host_origin_and_route(served):
    address, label_path = served
    base_path, host = urlsplit(address).path, urlsplit(address).netloc
    assert (
        send_get_request(address, Origin=f"http://{host}")[0]
        == send_get_request(address, Host="localhost:9")[0]
        == 200
    )
    for path in ("/", "/review/data.js", base_path[:-2] + "/", "/x" + base_path):
        assert send_get_request(address, path)[0] == 403, path
    for headers in ({"Host": "lab.invalid"}, {"Origin": "http://127.0.0.1:9"}, {"Origin": "null"}):
        assert {
            send_get_request(address, base_path + suffix, **headers)[0]
            for suffix in ("", "websocket")
        } == {403}
    for path in (
        label_path.name,
        "review/../report.py",
        "review/..%2Freport.py",
        "previews/1.mp4",
        "curves/1.js",
    ):
        assert send_get_request(address, base_path + path)[0] == 404, path


def test_invalid_label_file_or_port_in_use_is_rejected_without_changes(
    served, video_copy, tmp_path, run_invalid_command
):
    command = ("review", video_copy, "--out", out := tmp_path / "other")
    assert "port" in run_invalid_command(*command, "--port", urlsplit(served[0]).port)
    out.mkdir()
    (out / served[1].name).write_text("start,end,label\n5,1,a\n")
    assert "line 2" in run_invalid_command(*command)
    assert read_files(out)[out / served[1].name] == b"start,end,label\n5,1,a\n"


def test_edits_propagate_to_files_other_tabs_and_other_servers(open_tab, served, video_copy):
    (address, label_path), names = served, ["=1+1", "b", '缝,"合']
    first_tab, second_tab = open_tab(address), open_tab(address)
    wait_for_expression(first_tab, "video.videoWidth > 0")
    first_tab.click(".ruler")
    wait_for_expression(
        first_tab, "Math.abs(video.currentTime - player.recording.duration / 2) < 0.2"
    )
    relabel(first_tab, 2, names[0])
    assert wait_until(lambda: read_tasks(label_path) == [names[0], "b", "c"])
    wait_for_expression(second_tab, "store.getTasks().includes('=1+1')")
    relabel(second_tab, 10, names[2])
    wait_for_expression(first_tab, "!store.getTasks().includes('c')")
    first_tab.click("#undo")
    assert wait_until(lambda: read_tasks(label_path) == ["a", *names[1:]])
    versions = [read_tasks(version) for version in sorted(label_path.parent.glob("versions/*.csv"))]
    assert versions == [["a", "b", "c"], [names[0], "b", "c"], names]
    assert read_labels(video_copy.with_suffix(".csv")) == ABC_SPANS
    with api.review(video_copy, label_path.parent, **FAST_OPTIONS) as second_server:
        third_tab = open_tab(second_server.address)
        assert (get_spans(third_tab), get_task_names(third_tab)) == (
            get_spans(first_tab),
            get_task_names(first_tab),
        )
        relabel(third_tab, 6, "colleague")
        wait_for_expression(first_tab, "store.getTasks().includes('colleague')")
    wait_for_expression(third_tab, "!backend.canSave")
    relabel(third_tab, 6, "too late")
    assert "Not connected" in third_tab.inner_text("#notice")
    assert get_spans(third_tab)[1][2] == "colleague"


def test_edit_of_a_stale_revision_is_rejected(open_tab, served):
    address, label_path = served
    page = open_tab(address)
    page.evaluate("store.receive(new Map([[0, { ...store.getEntry(0), revision: 'older' }]]))")
    relabel(page, 2, "x")
    assert "changed concurrently" in page.locator("#notice:visible").inner_text()
    label_path.write_text(invalid_text := "start,end,label\n0,4,typed\n9,8,b\n")
    page.wait_for_selector("#notice :text('line 3')")
    relabel(page, 2, "y")
    page.wait_for_selector("#notice :text('not saved')")
    assert (label_path.read_text(), get_spans(page)[0][2]) == (invalid_text, "a")


def test_a_full_disk_is_reported_with_the_file_name(open_tab, served, monkeypatch, tmp_path):
    def create_link_to_full_device(_):
        (link := tmp_path / f"staging-{uuid.uuid4()}").symlink_to("/dev/full")
        return link

    address, label_path = served
    page = open_tab(address)
    wait_for_expression(page, IS_SAVED)
    monkeypatch.setattr(LabelDirectory, "_make_staging_path", create_link_to_full_device)
    relabel(page, 2, "x")
    page.wait_for_selector("#notice :text('last edit was not saved')")
    assert f"{label_path}: No space left on device" in page.inner_text("#notice")
    assert (read_tasks(label_path), get_spans(page)[0][2]) == (["a", "b", "c"], "a")


def test_a_correction_labels_the_others_and_train_needs_no_export(open_tab, operations, tmp_path):
    data = shutil.copytree(operations, tmp_path / "data", ignore=shutil.ignore_patterns("*_?.csv"))
    truth = operations / "synthetic_1.csv"
    with api.review(data, out := tmp_path / "out", **FAST_OPTIONS) as server:
        page = open_tab(server.address)
        wait_for_expression(page, IS_SAVED)
        page.set_input_files("#file", truth)
        assert wait_until(lambda: read_labels(out / "synthetic_4.csv").tasks)
        wait_for_expression(page, IS_SAVED)
    assert read_labels(out / truth.name).ground_truth == read_labels(truth)
    assert read_labels(out / "synthetic_4.csv").is_predicted
    assert api.evaluate(operations / "synthetic_4.mp4", predicted=out)["accuracy"] > 80
    assert set(api.train(data, labels=out, **FAST_OPTIONS).task_names) == read_labels(truth).tasks


def test_queue_confirms_single_spans_that_suggestions_never_change(open_tab, operations, tmp_path):
    api.segment(operations, tmp_path, page=False, **FAST_OPTIONS)
    with api.review(operations, tmp_path, **FAST_OPTIONS) as server:
        page, expected_spans = open_tab(server.address), {}
        wait_for_expression(page, IS_SAVED)
        assert page.is_visible("#finer")
        rename_task(page, "cluster_1", "Named")
        page.keyboard.press("q")
        for keys in ("y", "\nOther\nq", "y"):
            name, span = page.evaluate("[player.recording.name, editor.selected]")
            uncertainties = (
                "DATA.recordings.flatMap((_, i) => store.getSpans(i)).map(getUncertainty)"
            )
            assert expected_spans or span["doubt"] == page.evaluate(f"d3.max({uncertainties})")
            page.keyboard.type(keys)
            task = "Other" if "Other" in keys else span["task"]
            expected_spans.setdefault(name, []).append(Span(span["start"], span["end"], task))
            page.wait_for_timeout(300)
            wait_for_expression(page, IS_SAVED)
    for name, expected in expected_spans.items():
        assert get_manual_spans(read_labels(tmp_path / f"{name}.csv")) == sorted(expected)
    assert "Named" in read_tasks(tmp_path / "synthetic_3.csv")


def test_point_labels_are_expanded_to_spans(open_tab, video_copy, tmp_path):
    truth = read_labels(label_path := video_copy.with_suffix(".csv"))
    label_path.rename(truth_path := tmp_path / label_path.name)
    with api.review(video_copy, out := tmp_path / "out", **FAST_OPTIONS) as server:
        page = open_tab(server.address)
        for span in truth.task_spans:
            page.evaluate("(task) => tasks.add(task)", span.task)
            page.evaluate(f"player.seek({(span.start_s + span.end_s) / 2})")
            page.keyboard.press(page.evaluate("(task) => tasks.getShortcut(task)", span.task))
        assert wait_until(lambda: set(read_tasks(out / label_path.name)) >= truth.tasks)
        wait_for_expression(page, IS_SAVED)
    labels = read_labels(out / label_path.name)
    assert len(labels.points) == len(truth.task_spans)
    correct_s = sum(
        max(0, min(a.end_s, b.end_s) - max(a.start_s, b.start_s))
        for a in labels.spans
        for b in read_labels(truth_path).spans
        if a.task == b.task
    )
    assert correct_s > 0.75 * sum(span.end_s - span.start_s for span in truth.task_spans)


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_a_model_makes_the_first_suggestions(
    open_tab, get_model, method, operations, video_copy, tmp_path
):
    video_copy.with_suffix(".csv").unlink()
    data, model = [video_copy, operations / "synthetic_1.mp4"], get_model(method, "kinematics")
    with api.review(data, out := tmp_path / "out", model=model, jobs=1) as server:
        page = open_tab(server.address)
        wait_for_expression(page, IS_SAVED)
        api.recognize(model, video_copy, expected := tmp_path / "expected.csv", hindsight=True)
        assert (label_path := out / f"{video_copy.stem}.csv").read_text() == expected.read_text()
        assert ("confidence" in page.inner_text("#recordings")) == (method == "learned")
        page.click(".recording:has-text('synthetic_1')")
        pull_spans = [s for s in get_spans(page) if s[2] == "Pull thread"]
        for start_s, end_s, _ in pull_spans:
            relabel(page, (start_s + end_s) / 2, "Draw")
        assert wait_until(lambda: "Draw" in read_tasks(label_path))
