"""A model with a backbone, on streams as an operating room produces them."""

import threading

import numpy as np
import pytest
from support.helpers import STORED_FORMAT_2, Probabilities, open_recording, summarize_results

from surgical_task_ros import api
from surgical_task_ros.api import Frame, Recognizer, Status
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.features.backbone.onnx_network import OnnxNetwork
from surgical_task_ros.features.table import extract_table

DARK = np.zeros((48, 64, 3), np.uint8)


@pytest.fixture(scope="module")
def images(held_out_video):
    """One image for each second of an operation."""
    frames = open_recording(held_out_video).iter_samples(["video"])
    return [frame.pixels() for frame in frames if frame.stamp_ns % NS_PER_S == 0]


def to_frames(images):
    """Show each image for a second, at 5 Hz."""
    return [Frame.of(n * NS_PER_S // 5, images[n // 5]) for n in range(5 * len(images) - 4)]


def recognize_images(model, images, *, hindsight=False):
    """Return one result for each image."""

    class ImageRecording:
        name, video_lag_s, zero_ns, is_mirrored = "images", 0.0, 0, False
        iter_chunked_stream = staticmethod(lambda inputs: to_frames(images))
        select_frames = classmethod(lambda cls, selection: cls)

    recognizer = Recognizer(model)
    if not hindsight:
        return list(recognizer.run(to_frames(images)))[:-1]
    table = extract_table(ImageRecording, recognizer.model.features)
    return list(recognizer.replay(table, hindsight=True))[:-1]


def get_predictions(results):
    return [summary[1:] for summary in summarize_results(results)]


def wait_for_backbone(recognizer):
    """Block until the backbone has processed the newest image."""
    recognizer._observer._extractor._backbone._newest.result()


def test_live_result_follows_the_backbone_without_waiting_for_the_next_tick(backbone_model, images):
    recognizer, results = Recognizer(backbone_model, live=True), []
    for frame in to_frames(images):
        results += recognizer.push(frame)
        wait_for_backbone(recognizer)
        results += recognizer.poll()
        assert results[-1].stamp_ns == frame.stamp_ns // NS_PER_S * NS_PER_S
    expected = recognize_images(backbone_model, images)
    assert summarize_results(results) == summarize_results(expected)
    assert results[0].status == Status.OK


@pytest.mark.parametrize("is_format_2", [False, True])
def test_blocked_backbone_gives_stale_status_and_recovers(
    backbone_model, images, monkeypatch, is_format_2
):
    model = api.load_model(STORED_FORMAT_2 / "phases" if is_format_2 else backbone_model)
    recognizer, statuses, faults = Recognizer(model, live=True), {}, set()
    recognizer.warm_up()
    is_released, compute = threading.Event(), OnnxNetwork.__call__
    monkeypatch.setattr(
        OnnxNetwork, "__call__", lambda *args: is_released.wait() and compute(*args)
    )
    try:
        for frame in to_frames(images[:16]):
            is_released.clear() if 5 <= frame.stamp_ns // NS_PER_S < 11 else is_released.set()
            results = recognizer.push(frame)
            faults.add(recognizer.image_fault[:20])
            if is_released.is_set():
                wait_for_backbone(recognizer)
            statuses |= {r.stamp_ns // NS_PER_S: r.status for r in results + recognizer.poll()}
    finally:
        is_released.set()
    assert {statuses[index] for index in (3, 4, 13, 14)} == {Status.OK}
    assert {statuses[index] for index in (7, 8, 9)} == {Status.STALE}
    assert faults == {"", "the backbone is late"}


@pytest.mark.parametrize("hindsight", [False, True])
def test_idle_time_is_no_task_and_separates_operations(backbone_model, images, hindsight):
    alone = recognize_images(backbone_model, images, hindsight=hindsight)
    stream = [*[DARK] * 30, *images[:9], *[DARK] * 70, *images]
    results = recognize_images(backbone_model, stream, hindsight=hindsight)
    idle = [result for result, image in zip(results, stream, strict=True) if image is DARK]
    assert {(result.status, result.current_task) for result in idle} == {(Status.UNFAMILIAR, "")}
    assert get_predictions(results[-len(images) :]) == get_predictions(alone)


def test_short_idle_time_keeps_the_state(backbone_model, images):
    uninterrupted = recognize_images(backbone_model, images)
    results = recognize_images(backbone_model, [*images[:9], *[DARK] * 40, *images[9:]])
    assert [Probabilities(result.probabilities) for result in results[49:]] == [
        result.probabilities for result in uninterrupted[9:]
    ]


def test_results_do_not_depend_on_the_time_since_the_start(backbone_model, images):
    results = recognize_images(backbone_model, [*[DARK] * 50, *images])[50:]
    assert get_predictions(results) == get_predictions(recognize_images(backbone_model, images))


def test_foreign_video_is_unfamiliar_within_ten_seconds_but_one_outlier_is_not(
    backbone_model, images
):
    foreign = [np.ascontiguousarray(image[..., ::-1]) for image in images]
    stream = [*images[:8], foreign[8], *images[9:16], *foreign]
    statuses = [result.status for result in recognize_images(backbone_model, stream)]
    assert set(statuses[:16]) == {Status.OK}
    assert set(statuses[25:]) == {Status.UNFAMILIAR}
