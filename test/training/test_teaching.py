"""Teaching a stored model, on the synthetic operation."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from support.helpers import STORED, compute_accuracy, read_files

from surgical_task_ros import api
from surgical_task_ros.api import Pose, Recognizer, Status
from surgical_task_ros.core.samples import NS_PER_S, to_ns
from surgical_task_ros.core.spans import Labels, Point, Span
from surgical_task_ros.io.annotations.table import read_labels, write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, PULL, PUSH, TRANSFER, Operation
from surgical_task_ros.training.teaching import add_examples

OPERATION = Operation(7, 2)
FIRST_TRANSFER = next(span for span in OPERATION.labels.spans if span.task == TRANSFER)


def write_recording(directory, labels, transform=lambda sample: sample, name="example"):
    directory.mkdir(exist_ok=True)
    samples = (transform(sample) for sample in OPERATION.iter_samples() if sample.input != "video")
    write_kinematics(path := directory / f"{name}.kinematics.csv", INPUTS[1:], samples)
    write_labels(directory / f"{name}.csv", labels)
    return path


def compute_f1(model, recording, task, true_task=None):
    timeline = api.recognize(model, recording)
    predicted = timeline.labels.get_active_mask(timeline.times_s, [task])[:, 0]
    expected = read_labels(recording.with_suffix(".csv")).get_active_mask(
        timeline.times_s, [true_task or task]
    )
    return 2 * (predicted & expected[:, 0]).sum() / (predicted.sum() + expected.sum())


def get_origins(directory, task):
    (model,) = api.inspect(directory)["models"]
    task_info = next(info for info in model["tasks"] if info["name"] == task)
    return {origin["recording"]: origin for origin in task_info["origins"]}


def test_each_task_has_a_separate_archive_of_its_ticks(get_model):
    parameters = yaml.safe_load((get_model() / "params.yaml").read_text())["/**"]["ros__parameters"]
    paths = [task["archive"] for task in parameters["tasks"].values()]
    assert len(set(paths)) == len(paths) == 6
    archive = api.load_model(get_model()).archives["archives/pull_thread.npz"]
    for row in range(len(archive)):
        neighbor = archive.get_neighbor(row, 0)
        seed = int(neighbor.recording[-1])
        assert PULL in {
            Operation(seed, 2).get_task_at(neighbor.time_s + tolerance_s)
            for tolerance_s in (-1e-3, 1e-3)
        }


def test_one_span_teaches_a_new_task(model_without_transfer, held_out_video, tmp_path, run_cli):
    before = read_files(model_without_transfer)
    example = write_recording(tmp_path, Labels((FIRST_TRANSFER,)))
    assert (
        run_cli(
            "teach",
            model_without_transfer,
            example,
            "--out",
            output_directory := tmp_path / "taught",
        )[0]
        == 0
    )
    assert read_files(model_without_transfer) == before
    assert TRANSFER not in api.load_model(model_without_transfer).task_names
    assert compute_f1(output_directory, held_out_video, TRANSFER) > 0.7
    # The rest of the example is unlabeled, so it is not taught as "no task".
    for task in (PUSH, PULL):
        assert (
            compute_f1(output_directory, held_out_video, task)
            > compute_f1(model_without_transfer, held_out_video, task) - 0.05
        )
    assert list(get_origins(output_directory, TRANSFER)) == ["example"]
    assert "example" not in get_origins(output_directory, PULL)
    assert "taught" in run_cli("inspect", output_directory)[1]


def test_one_point_teaches_a_new_task(model_without_transfer, held_out_video, tmp_path):
    point = Point((FIRST_TRANSFER.start_s + FIRST_TRANSFER.end_s) / 2, TRANSFER)
    model = api.teach(model_without_transfer, write_recording(tmp_path, Labels(points=(point,))))
    (span,) = model.recordings[-1].labels.task_spans
    assert (span.start_s, span.end_s) == pytest.approx(
        (FIRST_TRANSFER.start_s, FIRST_TRANSFER.end_s), abs=0.8
    )
    assert compute_f1(model, held_out_video, TRANSFER) > 0.6


def test_teaching_needs_neither_pytorch_nor_the_training_recordings(
    model_without_transfer, tmp_path
):
    code = (
        "import sys; sys.modules['torch'] = None; from surgical_task_ros import api\n"
        "api.teach(*sys.argv[1:], forget='synthetic_1')"
    )
    example = write_recording(tmp_path, OPERATION.labels)
    subprocess.run(
        [sys.executable, "-c", code, model_without_transfer, example, tmp_path / "out"], check=True
    )
    assert api.load_model(tmp_path / "out").statistics.recordings[0] == "synthetic_2"


def test_teaching_updates_the_transition_prior_and_the_next_task(
    model_without_transfer, held_out_video, tmp_path
):
    model = api.teach(model_without_transfer, write_recording(tmp_path, OPERATION.labels))
    pull, transfer = map(model.task_names.index, (PULL, TRANSFER))
    # The other pull and transfer have idle time between them.
    assert model.transition_prior.counts[pull, transfer] == 1
    results = [r for r in Recognizer(model).run(OPERATION.iter_samples()) if r.current_task == PULL]
    assert np.mean([result.next_task == TRANSFER for result in results]) > 0.5


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_teaching_changes_the_predictions_and_removal_restores_them(get_model, tmp_path, method):
    swapped_tasks = {PUSH: PULL, PULL: PUSH}
    spans = tuple(
        replace(s, task=swapped_tasks[s.task])
        for s in OPERATION.labels.spans
        if s.task in swapped_tasks
    )
    example, directory = write_recording(tmp_path, Labels(spans)), get_model(method, "kinematics")
    api.teach(directory, example, output_directory := tmp_path / "taught")
    before, after, restored = (
        api.recognize(model, example)
        for model in (directory, output_directory, api.teach(output_directory, forget="example"))
    )
    is_push = OPERATION.labels.get_active_mask(before.times_s, [PUSH])[:, 0]
    column = before.tasks.index(PULL)
    assert before.probabilities[is_push, column].mean() < 0.1
    assert after.probabilities[is_push, column].mean() > 0.25
    np.testing.assert_array_equal(restored.probabilities, before.probabilities)
    assert restored.labels == before.labels


def test_corrected_labels_replace_the_entries_at_the_same_times(get_model, operations, tmp_path):
    first_pull = next(s for s in Operation(1, 2).labels.spans if s.task == PULL)
    write_labels(tmp_path / "synthetic_1.csv", Labels((replace(first_pull, task="Tug"),)))
    directory = get_model(inputs="kinematics")
    model = api.teach(directory, operations / "synthetic_1.mp4", labels=tmp_path)
    archive = model.archives["archives/pull_thread.npz"]
    times_s = archive.time_s[archive.get_recording_mask("synthetic_1")]
    assert len(times_s) and times_s.min() >= first_pull.end_s - 1e-3
    removed_s = (
        api.load_model(directory).statistics.tasks[PULL].duration_s
        - model.statistics.tasks[PULL].duration_s
    )
    assert removed_s == pytest.approx(first_pull.end_s - first_pull.start_s, abs=0.01)


def test_removed_task_and_recording_appear_in_no_model_file(
    model, held_out_video, tmp_path, run_cli
):
    forget = ("--forget", PULL, "--forget", "synthetic_2")
    output_directory = tmp_path / "out"
    assert run_cli("teach", model, *forget, "--out", output_directory)[0] == 0
    for content in read_files(output_directory).values():
        assert PULL.encode() not in content and b"synthetic_2" not in content
    assert compute_f1(output_directory, held_out_video, PUSH) > 0.5


def test_ood_recording_is_ok_after_teaching_and_ood_after_removal(get_model, tmp_path):
    def translate_pose(sample):
        return (
            replace(sample, position=np.add(sample.position, (0, 0.2, 0)))
            if isinstance(sample, Pose)
            else sample
        )

    example, directory = (
        write_recording(tmp_path, OPERATION.labels, translate_pose),
        get_model(inputs="kinematics"),
    )
    model = api.teach(directory, example)
    statuses = [
        set(api.recognize(variant, example).statuses)
        for variant in (directory, model, api.teach(model, forget="example"))
    ]
    assert statuses == [{Status.UNFAMILIAR}, {Status.OK}, {Status.UNFAMILIAR}]


def test_unreported_task_is_not_misclassified_after_teaching(get_model, held_out_video, tmp_path):
    directory = shutil.copytree(get_model(inputs="kinematics"), tmp_path / "model")
    document = yaml.safe_load((directory / "params.yaml").read_text())
    del document["/**"]["ros__parameters"]["tasks"]["pull_thread"]
    document["/**"]["ros__parameters"]["tasks"]["push_needle"] |= {"k": 7, "start_threshold": 0.6}
    (directory / "params.yaml").write_text(yaml.safe_dump(document))
    pushes = Labels(tuple(span for span in OPERATION.labels.spans if span.task == PUSH))
    api.teach(directory, write_recording(tmp_path, pushes), output_directory := tmp_path / "out")
    push = next(task for task in api.load_model(output_directory).tasks if task.name == PUSH)
    assert (push.k, push.start_threshold) == (7, 0.6)
    for model_directory in (directory, output_directory):
        timeline = api.recognize(model_directory, held_out_video)
        is_pull = read_labels(held_out_video.with_suffix(".csv")).get_active_mask(
            timeline.times_s, [PULL]
        )[:, 0]
        assert PULL not in timeline.tasks
        assert timeline.probabilities[is_pull].sum(1).mean() < 0.2


def test_task_taught_from_kinematics_is_recognized_with_both_inputs(
    get_model, held_out_video, tmp_path
):
    pulls = tuple(replace(s, task="Tug") for s in OPERATION.labels.spans if s.task == PULL)
    model = api.teach(get_model(), write_recording(tmp_path, Labels(pulls)), forget=PULL)
    assert compute_f1(model, held_out_video, "Tug", PULL) > 0.7


def test_backbone_model_can_be_taught_a_new_phase(operations, held_out_video, tmp_path):
    for video in operations.glob("*.mp4"):
        write_labels(
            tmp_path / f"{video.stem}.csv",
            Labels((Span(0, 5, "Start"), Span(5, 12, "Sew"), Span(12, 99, "?"))),
        )
    options = {"inputs": "video", "labels": tmp_path, "jobs": 1}
    api.train(
        operations,
        model := tmp_path / "model",
        backbone=str(STORED / "backbone" / "backbone"),
        rate_hz=1,
        **options,
    )
    video = operations / "synthetic_1.mp4"
    write_labels(tmp_path / "synthetic_1.csv", Labels((Span(15, 24, "Finish"),)))
    api.teach(model, video, output_directory := tmp_path / "taught", **options)
    shutil.rmtree(model)
    timeline = api.recognize(output_directory, video)
    assert timeline.labels.get_active_mask(np.array([3, 22]), ["Finish"]).ravel().tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("name", ["learned", "quellec", "backbone"])
def test_teaching_a_format_1_model_is_rejected(name, held_out_video, tmp_path, run_invalid_command):
    assert "train it again" in run_invalid_command(
        "teach", STORED / name, held_out_video, "--out", tmp_path / "out"
    )


def test_invalid_teaching_is_rejected_with_its_cause(get_model, tmp_path, run_invalid_command):
    def get_error(labels, *arguments, method="learned", **options):
        data = [write_recording(tmp_path / "data", labels, **options)] if labels else []
        return run_invalid_command(
            "teach", get_model(method, "kinematics"), *data, *arguments, "--out", tmp_path / "out"
        )

    def swap_arms(sample):
        return replace(sample, arm={"PSM1": "PSM2", "PSM2": "PSM1"}[sample.arm])

    assert "new task 'Knot'; train it again" in get_error(
        Labels((Span(1, 3, "Knot"),)), method="quellec"
    )
    assert "differ only in case" in get_error(Labels((Span(1, 3, PULL.upper()),)))
    assert "too short" in get_error(Labels((Span(1.01, 1.02, "Knot"),)))
    assert "no span or point" in get_error(Labels(clip_tasks=("Knot",)))
    assert "swapped" in get_error(OPERATION.labels, transform=swap_arms)
    assert "another recording of this name" in get_error(
        Labels((Span(1, 3, PULL),)), name="synthetic_1"
    )
    assert "no such task or recording" in get_error(None, "--forget", "Knot")
    assert "no task" in get_error(None, *(f"--forget=synthetic_{n}" for n in range(1, 5)))
    assert "nothing to teach" in get_error(None)
    assert not (tmp_path / "out").exists()


def test_live_teaching_preserves_stream_state_and_can_be_overwritten(model_without_transfer):
    recognizer, results = Recognizer(model_without_transfer), []
    operation = Operation(9, 3)
    first, second, _ = (span for span in operation.labels.spans if span.task == TRANSFER)
    # With only the first example, whether the next is recognized depends on the model's seed.
    examples = [replace(first, task="Oops"), first, second]
    for sample in operation.iter_samples():
        results += recognizer.push(sample)
        while examples and sample.stamp_ns > to_ns(examples[0].end_s + 1):
            span = examples.pop(0)
            table = recognizer.label_recent_ticks(span.task, to_ns(span.start_s), to_ns(span.end_s))
            model = add_examples(recognizer.model, [table])
            assert recognizer.set_model(model).current_task == results[-1].current_task
    assert recognizer.tasks == (*api.load_model(model_without_transfer).task_names, TRANSFER)
    later_results = [r for r in results if r.stamp_ns > to_ns(second.end_s + 1)]
    assert (
        np.mean(
            [r.current_task == operation.get_task_at(r.stamp_ns / NS_PER_S) for r in later_results]
        )
        > 0.75
    )
    assert TRANSFER in {result.current_task for result in later_results}
    with pytest.raises(api.InputError, match="only the last 60 s"):
        recognizer.label_recent_ticks(PULL, -60 * NS_PER_S, 0)


def test_evaluate_compares_models_and_reports_archived_recordings(
    model_without_transfer, operations, video_copy, tmp_path, run_cli
):
    api.teach(
        model_without_transfer,
        write_recording(tmp_path, OPERATION.labels),
        output_directory := tmp_path / "taught",
    )
    for suffix in (".kinematics.csv", ".csv"):
        shutil.copy(operations / f"synthetic_1{suffix}", video_copy.with_name(f"renamed{suffix}"))
    command = (
        "evaluate",
        video_copy.parent,
        "--model",
        model_without_transfer,
        "--model",
        output_directory,
    )
    _, stdout, stderr = run_cli(*command, "--json")
    before, after = json.loads(stdout)["models"]
    assert (before["tasks"][TRANSFER]["f1"], before["in_archives"]) == (0, ["renamed"])
    assert after["tasks"][TRANSFER]["f1"] > 0.7
    assert "renamed in its archives" in stderr
    accuracy = after["recordings"][video_copy.stem]["accuracy"]
    assert accuracy == pytest.approx(
        100 * compute_accuracy(api.recognize(output_directory, video_copy), video_copy), abs=3
    )
    assert [str(model_without_transfer), str(output_directory)] == run_cli(*command)[
        1
    ].splitlines()[0].split()[1:]
