"""Teaching preserves the user's parameters, and removing what it added restores the results."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from support.helpers import STORED, read_files

from surgical_task_ros import api
from surgical_task_ros.api import Pose, Recognizer, Status
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.spans import Labels, Span, find_unlabeled_spans
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.io.annotations.table import write_labels
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.io.opening import open_single_recording
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.models.store.directory import save_model
from surgical_task_ros.simulation.operation import INPUTS, PULL, PUSH, TRANSFER, Operation
from surgical_task_ros.training.teaching import add_examples, remove_examples
from surgical_task_ros.training.teaching_session import TeachingSession

OPERATION = Operation(7, 2)
FIRST_PULL = next(span for span in OPERATION.labels.spans if span.task == PULL)


def write_recording(directory, labels, offset_m=0.0):
    samples = (
        replace(s, position=np.add(s.position, (0, offset_m, 0))) if isinstance(s, Pose) else s
        for s in OPERATION.iter_samples()
        if s.input != "video"
    )
    write_kinematics(path := directory / "added.kinematics.csv", INPUTS[1:], samples)
    write_labels(directory / "added.csv", labels)
    return path


def load_table(model, path):
    return load_tables(
        [open_single_recording(path, ReadConfig())],
        model.features,
        ExecutionContext(jobs=1),
        require_all_inputs=False,
    )[0]


def label_spans(table, *spans):
    return replace(table, labels=Labels((*spans, *find_unlabeled_spans(spans, table.duration_s))))


def compute_results(model, table, hindsight=False):
    return [
        (r.status, r.current_task, r.next_task, r.boundaries, r.probabilities.tolist())
        for r in Recognizer(model).replay(table, hindsight=hindsight)
    ]


def save_and_load(model, directory):
    save_model(model, directory)
    return api.load_model(directory)


def read_document(directory):
    return yaml.safe_load((directory / "params.yaml").read_text())


def edit_tasks(directory, edit):
    document = read_document(directory)
    parameters = document["/**"]["ros__parameters"]
    parameters["tasks"] = edit(parameters["tasks"])
    (directory / "params.yaml").write_text(yaml.safe_dump(document, sort_keys=False))


@pytest.fixture
def directory(get_model, tmp_path):
    return shutil.copytree(get_model(inputs="kinematics"), tmp_path / "model")


@pytest.fixture(scope="module")
def table(get_model, tmp_path_factory):
    path = write_recording(tmp_path_factory.mktemp("added"), OPERATION.labels)
    return load_table(api.load_model(get_model(inputs="kinematics")), path)


@pytest.mark.parametrize("method", ["learned", "quellec"])
def test_removing_40_added_recordings_restores_the_results(get_model, table, tmp_path, method):
    model = original = api.load_model(get_model(method, "kinematics"))
    names = [f"added_{index}" for index in range(40)]
    for start in range(0, 40, 8):
        model = add_examples(
            model, [replace(table, name=name) for name in names[start : start + 8]]
        )
    model = save_and_load(model, tmp_path / "taught")
    for path, archive in original.archives.items():
        counts = model.archives[path].count_entries_by_recording()
        assert counts.items() >= archive.count_entries_by_recording().items()
    restored = save_and_load(remove_examples(model, names), tmp_path / "restored")
    assert (restored.tasks, restored.statistics) == (original.tasks, original.statistics)
    assert compute_results(model, table) != compute_results(original, table)
    for hindsight in (False, True):
        expected = compute_results(original, table, hindsight)
        assert compute_results(restored, table, hindsight) == expected


def test_every_entry_is_stored_and_at_most_1200_per_class_are_searched(directory, table):
    examples = [replace(table, name=f"added_{index}") for index in range(40)]
    model = add_examples(api.load_model(directory), examples)
    tick_count = table.labels.get_active_mask(table.times_s, [PULL]).sum()
    stored_counts = model.archives["archives/pull_thread.npz"].count_entries_by_recording()
    assert {stored_counts[example.name] for example in examples} == {tick_count}
    assert 40 * tick_count > 1200
    queries = model.encoder.create_stream().update(next(iter(table.iter_batches())))
    searched = {
        archive.task: len(archive)
        for archive, _ in model.classifier.compute_distances(queries, None)
    }
    assert searched[PULL] == max(searched.values()) == 1200


def test_removing_a_recording_removes_its_task_idle_time_and_stationarity_limit(
    operations, table, tmp_path
):
    # Training has no idle time, so the decoder's idle weight is at its minimum.
    for seed in (1, 2):
        spans = Operation(seed, 2).labels.task_spans
        write_labels(
            tmp_path / f"synthetic_{seed}.csv", Labels((*spans, *find_unlabeled_spans(spans, 99)))
        )
    videos = [operations / f"synthetic_{seed}.mp4" for seed in (1, 2)]
    original = api.train(videos, labels=tmp_path, inputs="kinematics", jobs=1)
    blocks = {name: values.copy() for name, values in table.blocks.items()}
    for values in blocks.values():  # Stationary for 8 s, with sensor noise.
        values[100:180] = values[100] + np.random.default_rng(0).normal(0, 1e-6, values[:80].shape)
    stationary_table = replace(table, blocks=blocks, labels=Labels((Span(9, 19, "Wait"),)))
    model = save_and_load(add_examples(original, [stationary_table]), tmp_path / "taught")
    restored = save_and_load(remove_examples(model, ["added"]), tmp_path / "restored")
    expected = compute_results(original, stationary_table)
    assert (expected[175][0], compute_results(model, stationary_table)[175][0]) == (
        Status.DEGRADED,
        Status.OK,
    )
    assert compute_results(restored, stationary_table) == expected
    assert (
        max(restored.transition_prior.idle_fraction, restored.transition_prior.taught_idle_fraction)
        == 0
    )


def test_removing_a_recording_restores_a_phase_model(operations, held_out_video, tmp_path):
    videos = [operations / f"synthetic_{seed}.mp4" for seed in (1, 2)]
    for video in videos:
        labels = Labels((Span(0, 5, "Start"), Span(5, 12, "Sew"), Span(12, 99, "?")))
        write_labels(tmp_path / f"{video.stem}.csv", labels)
    backbone = str(STORED / "backbone" / "backbone")
    options = {"inputs": "video", "labels": tmp_path, "jobs": 1}
    api.train(videos, tmp_path / "model", backbone=backbone, rate_hz=1, **options)
    original = api.load_model(tmp_path / "model")
    table = load_table(original, held_out_video)
    example = replace(table, labels=Labels((Span(0, 4, "Sew"), Span(6, 9, "Finish"))))
    model = save_and_load(add_examples(original, [example]), tmp_path / "taught")
    restored = save_and_load(remove_examples(model, [table.name]), tmp_path / "restored")
    assert "Finish" in model.task_names
    for hindsight in (False, True):
        expected = compute_results(original, table, hindsight)
        assert compute_results(restored, table, hindsight) == expected


def test_recording_stays_in_distribution_when_a_similar_one_is_removed(directory, tmp_path):
    original = api.load_model(directory)
    translated_table = load_table(
        original, write_recording(tmp_path, OPERATION.labels, offset_m=0.2)
    )
    model = add_examples(
        add_examples(original, [replace(translated_table, name="first")]), [translated_table]
    )
    expected = compute_results(add_examples(original, [translated_table]), translated_table)
    assert expected[-2][0] == Status.OK
    assert compute_results(remove_examples(model, ["first"]), translated_table) == expected


def test_a_custom_k_survives_becoming_equal_to_the_default(directory, table, tmp_path):
    examples = [label_spans(table, FIRST_PULL)]
    k = next(t.k for t in add_examples(api.load_model(directory), examples).tasks if t.name == PULL)
    edit_tasks(directory, lambda tasks: tasks | {"pull_thread": tasks["pull_thread"] | {"k": k}})
    original = api.load_model(directory)
    model = save_and_load(add_examples(original, examples), tmp_path / "taught")
    assert remove_examples(model, ["added"]).tasks == original.tasks


def test_one_span_is_not_a_complete_labeling_when_other_tasks_are_unlisted(directory, tmp_path):
    path = write_recording(tmp_path, Labels((FIRST_PULL,)))
    expected = api.recognize(api.teach(directory, path), path)
    edit_tasks(directory, lambda tasks: {"pull_thread": tasks["pull_thread"]})
    model = api.teach(directory, path)
    assert [a.task for a in model.archives.values() if "added" in a.recordings] == [PULL]
    np.testing.assert_allclose(
        api.recognize(model, path).probabilities[:, 0],
        expected.probabilities[:, expected.tasks.index(PULL)],
        atol=0.02,
    )


def test_an_unlisted_task_stays_unlisted_and_can_be_listed_again(directory, table, tmp_path):
    expected = save_and_load(
        add_examples(api.load_model(directory), [table]), tmp_path / "expected"
    )
    edit_tasks(directory, lambda tasks: {k: v for k, v in tasks.items() if v["name"] != PULL})
    original = api.load_model(directory)
    model = save_and_load(add_examples(original, [table]), output_directory := tmp_path / "taught")
    assert model.task_names == original.task_names
    assert compute_results(remove_examples(model, ["added"]), table) == compute_results(
        original, table
    )
    edit_tasks(
        output_directory,
        lambda _: read_document(tmp_path / "expected")["/**"]["ros__parameters"]["tasks"],
    )
    assert compute_results(api.load_model(output_directory), table) == compute_results(
        expected, table
    )


def test_every_parameter_in_the_file_survives_teaching(directory, tmp_path):
    text = (directory / "params.yaml").read_text()
    text = text.replace("margin: 0.3", "margin: 0.12345678").replace('"pull_thread":', "tug:")
    text = text.replace("archives/pull_thread.npz", "custom/tug.npz")
    (directory / "custom").mkdir()
    (directory / "archives" / "pull_thread.npz").rename(directory / "custom" / "tug.npz")
    added_text = """\
    crop: 10,20,300,200
    arms: ["PSM1=/left", "y"]
    video_lag_s: 1e-1
    use_arrival_time: true
    device: cpu
    qos_overrides:
      /task_probabilities:
        depth: 5
device_gate:
  ros__parameters:
    on_threshold: 0.9
"""
    (directory / "params.yaml").write_text(text + added_text)
    path = write_recording(tmp_path, Labels((replace(FIRST_PULL, task="Tug"),)))
    api.teach(directory, path, output_directory := tmp_path / "taught")
    assert (output_directory / "params.yaml").read_text().endswith(added_text)
    document = read_document(output_directory)
    assert document["/**"]["ros__parameters"]["tasks"].pop("tug_2")["name"] == "Tug"
    expected = read_document(directory)
    for parsed in (document, expected):
        del parsed["/**"]["ros__parameters"]["format_version"]
    assert document == expected
    assert api.load_model(output_directory).task_names[-1] == "Tug"


def test_a_task_named_like_the_array_marker_can_be_saved(directory, table, tmp_path):
    example = label_spans(table, replace(FIRST_PULL, task="$array"))
    model = save_and_load(add_examples(api.load_model(directory), [example]), tmp_path / "taught")
    assert model.task_names[-1] == "$array"


def test_overrides_stay_in_the_running_model_and_are_not_saved(directory, table, tmp_path):
    overrides = {
        "margin": 9.0,
        "stale_after_s": 2.0,
        "unfamiliar_tolerance": 3.0,
        "rest_tolerance": 4.0,
        "frozen_after_s": 0.0,
        "tasks.pull_thread.k": 7,
        "tasks.push_needle.start_threshold": 0.8,
    }
    output_directory = tmp_path / "taught"
    session = TeachingSession(api.load_model(directory, overrides), directory, output_directory)
    expected = api.load_model(directory)
    for name in ("first", "second"):
        example = replace(label_spans(table, FIRST_PULL), name=name)
        running, expected = session.add_example(example), add_examples(expected, [example])
    save_model(expected, tmp_path / "expected")
    assert read_document(output_directory) == read_document(tmp_path / "expected")
    tasks = {task.name: task for task in running.tasks}
    assert [
        running.margin,
        running.features.stale_after_s,
        running.unfamiliar_tolerance,
        running.rest_tolerance,
        running.frozen_after_s,
        tasks[PULL].k,
        tasks[PUSH].start_threshold,
    ] == list(overrides.values())


@pytest.mark.parametrize("output_name", ["model", "new"])
@pytest.mark.parametrize("previous_count", [0, 1])
def test_session_does_not_overwrite_another_writers_model(
    directory, table, tmp_path, output_name, previous_count
):
    output_directory, example = tmp_path / output_name, label_spans(table, FIRST_PULL)
    session = TeachingSession(api.load_model(directory), directory, output_directory)
    for _ in range(previous_count):
        session.add_example(example)
    api.teach(directory, out=output_directory, forget=TRANSFER, force=True)
    expected = read_files(output_directory)
    with pytest.raises(api.InputError, match="changed by another process"):
        session.add_example(example)
    assert read_files(output_directory) == expected


def test_in_place_teaching_does_not_overwrite_a_concurrent_save(directory, tmp_path):
    def save_once(*_):
        if TRANSFER in api.load_model(directory).task_names:
            api.teach(directory, out=directory, forget=TRANSFER, force=True)

    path = write_recording(tmp_path, Labels((FIRST_PULL,)))
    with pytest.raises(api.InputError, match="changed by another process"):
        api.teach(directory, path, directory, force=True, progress=save_once)
    assert TRANSFER not in api.load_model(directory).task_names
