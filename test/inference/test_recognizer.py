"""Properties of the `Recognizer` with every method, on the synthetic operation."""

import shutil
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pytest
from support.helpers import compute_accuracy, open_recording, summarize_results

from surgical_task_ros import api
from surgical_task_ros.api import Pose, Recognizer, Status
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import NS_PER_S
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.simulation.operation import PULL, PUSH, Operation


def test_held_out_accuracy_is_above_70_percent(model, held_out_video):
    assert compute_accuracy(api.recognize(model, held_out_video), held_out_video) > 0.7


def test_hindsight_is_more_accurate_than_causal_recognition(get_model, held_out_video):
    causal, offline = (
        api.recognize(get_model(), held_out_video, hindsight=hindsight)
        for hindsight in (False, True)
    )
    assert compute_accuracy(offline, held_out_video) > compute_accuracy(causal, held_out_video)


def test_truncating_a_recording_does_not_change_earlier_results(model, held_out_video):
    end_ns = 7 * NS_PER_S + 12345
    full_results = summarize_results(
        Recognizer(model).run(open_recording(held_out_video).iter_samples())
    )
    *truncated_results, end = summarize_results(
        Recognizer(model).run(
            takewhile(
                lambda sample: sample.stamp_ns < end_ns,
                open_recording(held_out_video).iter_samples(),
            )
        )
    )
    assert truncated_results == [result for result in full_results if result[0] < end_ns]
    assert end[1] == Status.STALE


def test_replay_of_cached_features_matches_the_stream(model, held_out_video):
    recognizer = Recognizer(model)
    streamed = summarize_results(recognizer.run(open_recording(held_out_video).iter_samples()))
    for _ in range(2):
        (table,) = load_tables(
            [open_recording(held_out_video)],
            recognizer.model.features,
            ExecutionContext(),
            require_all_inputs=True,
        )
        assert summarize_results(recognizer.replay(table)) == streamed


def test_single_tick_results_match_batched_results(model, held_out_video):
    def iter_samples_with_gaps():
        for sample in open_recording(held_out_video).iter_samples():
            if sample.stamp_ns // NS_PER_S not in ((3, 9) if sample.input == "video" else (5, 9)):
                yield sample

    recognizer = Recognizer(model)
    unbatched = [
        result for sample in iter_samples_with_gaps() for result in recognizer.push(sample)
    ]
    unbatched += recognizer.finish()
    assert {Status.OK, Status.DEGRADED, Status.STALE} <= {result.status for result in unbatched}
    batched = list(recognizer.run(iter_samples_with_gaps()))
    assert summarize_results(batched) == summarize_results(unbatched)
    for actual, expected in zip(batched, unbatched, strict=True):
        assert actual.next_task == expected.next_task
        assert actual.boundaries == tuple(
            replace(boundary, confidence=pytest.approx(boundary.confidence, abs=1e-4))
            for boundary in expected.boundaries
        )


def test_decoding_on_a_second_thread_does_not_change_probabilities(get_model, held_out_video):
    serial, parallel = (
        api.recognize(get_model(), held_out_video, jobs=jobs).probabilities for jobs in (1, 2)
    )
    assert np.array_equal(serial, parallel)


def test_quaternion_sign_flips_nans_duplicates_and_late_samples_do_not_change_results(
    model, held_out_video
):
    def iter_corrupted_samples():
        for count, sample in enumerate(open_recording(held_out_video).iter_samples()):
            if isinstance(sample, Pose):
                yield replace(sample, position=(np.nan if count % 2 else 1e300, 0, 0))
                sample = replace(
                    sample, orientation=[(-1) ** count * q for q in sample.orientation]
                )
            yield from (sample, sample, replace(sample, stamp_ns=sample.stamp_ns - NS_PER_S // 50))

    assert summarize_results(Recognizer(model).run(iter_corrupted_samples())) == summarize_results(
        Recognizer(model).run(open_recording(held_out_video).iter_samples())
    )


@pytest.mark.parametrize("missing_input", ["video", "kinematics"])
def test_missing_input_gives_degraded_status_and_accuracy_above_60_percent(
    get_model, held_out_video, missing_input
):
    timeline = api.recognize(
        get_model(),
        held_out_video,
        inputs={"video": "kinematics", "kinematics": "video"}[missing_input],
    )
    assert set(timeline.statuses) == {Status.DEGRADED}
    assert compute_accuracy(timeline, held_out_video) > 0.6


def test_mismatched_frame_id_is_reported_and_status_is_never_ok(model, held_out_video):
    recognizer = Recognizer(model)
    samples = (
        replace(sample, frame_id="base") if sample.input == "PSM2" else sample
        for sample in open_recording(held_out_video).iter_samples()
    )
    assert Status.OK not in {result.status for result in recognizer.run(samples)}
    assert recognizer.mismatched_frame_ids == {"PSM2": "base"}


def test_nearest_neighbor_of_a_training_tick_is_that_tick(model, operations):
    recognizer = Recognizer(model)
    assert recognizer.find_similar() == []
    for sample in takewhile(
        lambda sample: sample.stamp_ns <= 9 * NS_PER_S,
        open_recording(operations / "synthetic_2.mp4").iter_samples(),
    ):
        recognizer.push(sample)
    nearest, *others = recognizer.find_similar(3)
    assert (nearest.recording, nearest.time_s, nearest.tasks) == (
        "synthetic_2",
        pytest.approx(9, abs=0.31),
        (Operation(2, 2).get_task_at(9),),
    )
    assert len(others) == 2


def test_next_task_during_push_needle_is_pull_thread(model, held_out_video):
    results = [
        result
        for result in Recognizer(model).run(open_recording(held_out_video).iter_samples())
        if result.current_task == PUSH
    ]
    assert np.mean([result.next_task == PULL for result in results]) > 0.8


def test_directory_is_recognized_per_recording_and_a_corrupt_one_is_reported(
    get_model, video_copy, tmp_path, run_cli, run_invalid_command
):
    directory, model = video_copy.parent, get_model(inputs="kinematics")
    shutil.copy(video_copy.with_suffix(".kinematics.csv"), directory / "copy.kinematics.csv")
    (directory / "bad.mp4").write_bytes(b"not a video")
    status, _, stderr = run_cli(
        "recognize", model, directory, "--out", out := tmp_path / "predicted"
    )
    assert (status, "bad.mp4" in stderr) == (0, True)
    api.recognize(model, video_copy, tmp_path / "one.csv")
    assert {file.name: file.read_text() for file in out.glob("*.csv")} == dict.fromkeys(
        (f"{video_copy.stem}.csv", "copy.csv"), (tmp_path / "one.csv").read_text()
    )
    (directory / "bad.mp4").unlink()
    assert "contains 2 recordings" in run_invalid_command(
        "recognize", model, directory, "--out", tmp_path / "x.csv"
    )
    assert "--force" not in run_invalid_command(
        "recognize", model, directory, "--out", directory, "--force"
    )


def test_chunked_embeddings_of_a_long_recording_match_the_stream(get_model, held_out_video):
    model = api.load_model(get_model(inputs="kinematics"))
    (table,) = load_tables(
        [open_recording(held_out_video)],
        model.features,
        ExecutionContext(),
        require_all_inputs=True,
    )
    blocks = {block: np.concatenate([values] * 40) for block, values in table.blocks.items()}
    table = replace(table, stamps_ns=np.arange(40 * len(table)) * NS_PER_S // 10, blocks=blocks)
    stream = model.encoder.create_stream()
    streamed = [stream.update(batch)["embeddings"][0].vectors for batch in table.iter_batches()]
    assert len(table) > 7000
    np.testing.assert_allclose(
        model.encoder.embed_table(table)["kinematics"], np.concatenate(streamed), atol=0.01
    )
