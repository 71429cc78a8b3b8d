"""Robustness of Suturing models to input faults, on a held-out surgeon.

Usage: faults.py [files|live]
"""

import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import common  # isort: skip
import numpy as np
import perturbations

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.results import FaultCause, Result, Status
from surgical_task_ros.core.samples import NS_PER_S, VIDEO
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.recognition_scores import score_predictions
from surgical_task_ros.features.backbone.onnx_network import OnnxNetwork
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.inference.gate import Gate, GateConfig, GateInput
from surgical_task_ros.io.messages import PROBABILITIES
from surgical_task_ros.io.opening import open_recordings, open_single_recording
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.model import Model
from surgical_task_ros.training.config import TrainingConfig

READ_CONFIG, CONTEXT = ReadConfig(), ExecutionContext()
ONSET_S = 30.0  # Of a fault that starts during a trial.
COLUMNS = (
    *("trials", "OK, %", "UNFAMILIAR, %", "cause reported, %", "not OK after, worst, s"),
    *("no task after, worst, s", "accuracy", "on, s/min", "wrongly on, s/min"),
)


@dataclass(frozen=True)
class Scenario:
    """The input tables, the fault cause that is expected, and its onset."""

    tables: Sequence[FeatureTable]
    cause: FaultCause | None = None
    onset_s: float = 0.0
    on_threshold: float = 0.7
    rest_tolerance: float = 1.0


def build_scenarios(
    recordings: Sequence[Recording], clean_tables: Sequence[FeatureTable], features: FeatureConfig
) -> dict[str, Scenario]:
    complete = [item for item in recordings if item.inputs == features.inputs]
    subset = [item for item in complete if item.name[-1] in "34"]

    def load_perturbed(
        originals: Sequence[Recording], names: set[str], perturbation: perturbations.Perturbation
    ) -> list:
        def perturb_recording(recording: Recording) -> Recording:
            sources = (
                perturbations.PerturbedSource(item, perturbation)
                if names & set(item.inputs)
                else item
                for item in recording.sources
            )
            return replace(recording, sources=tuple(sources))

        return load_tables(
            list(map(perturb_recording, originals)), features, CONTEXT, require_all_inputs=True
        )

    def build_frozen_scenario(
        names: Sequence[str], cause: FaultCause | None, *, has_noise: bool
    ) -> Scenario:
        perturbation = partial(perturbations.freeze_inputs, names, ONSET_S, has_noise)
        return Scenario(load_perturbed(subset, set(names), perturbation), cause, ONSET_S)

    clean_tables = [table for table in clean_tables if table.inputs == set(features.inputs)]
    packet_tables = [
        table
        for index, box in enumerate(perturbations.PACKET_BOXES)
        for table in load_perturbed(
            complete[index::3], {VIDEO}, partial(perturbations.add_packet, box)
        )
    ]
    needle_recordings = open_recordings(
        common.get_data_path("jigsaws", "Needle_Passing"), READ_CONFIG
    )
    return {
        "a new surgeon": Scenario(clean_tables),
        "the same with no stationarity limit": Scenario(clean_tables, rest_tolerance=1e6),
        "the same with on_threshold 0.95": Scenario(clean_tables, on_threshold=0.95),
        "parked": build_frozen_scenario(
            features.inputs, FaultCause.ROBOT_STATIONARY, has_noise=True
        ),
        "PSM2 repeats": build_frozen_scenario(["PSM2"], FaultCause.FROZEN, has_noise=False),
        "PSM2 is stationary": build_frozen_scenario(["PSM2", "PSM2/jaw"], None, has_noise=True),
        "the video repeats": build_frozen_scenario([VIDEO], FaultCause.FROZEN, has_noise=False),
        "arms swapped": Scenario(
            load_perturbed(complete, {"PSM1"}, perturbations.swap_arms), FaultCause.SWAPPED
        ),
        "jaws in degrees": Scenario(
            list(map(perturbations.convert_jaws_to_degrees, clean_tables)), FaultCause.JAW_RANGE
        ),
        "Needle Passing": Scenario(
            load_tables(needle_recordings, features, CONTEXT, require_all_inputs=True),
            FaultCause.UNFAMILIAR,
        ),
        "a white packet": Scenario(packet_tables),
        "poses moved 2 cm and 10°": Scenario(
            load_perturbed(complete, {"PSM1"}, perturbations.move_rig)
        ),
        "video darker and shifted": Scenario(
            load_perturbed(complete, {VIDEO}, perturbations.darken_and_shift)
        ),
    }


def run_gates(results: Sequence[Result], tasks: Sequence[str], on_threshold: float) -> np.ndarray:
    """Return the (ticks, tasks) states of one gate for each task, with otherwise default parameters."""
    gates = [Gate(GateConfig([task], on_threshold)) for task in tasks]
    rows = []
    for result in results:
        now_s = result.stamp_ns / NS_PER_S
        probabilities = dict(zip(tasks, result.probabilities.tolist(), strict=True))
        message = GateInput(now_s, now_s, result.status, probabilities)
        rows.append([gate.update(message, now_s, now_s).enabled for gate in gates])
    return np.array(rows)


def measure_trial(model: Model, scenario: Scenario, table: FeatureTable) -> list[float]:
    """Return the values of `COLUMNS[1:]`, over the labeled time from the onset on."""
    model, tasks = replace(model, rest_tolerance=scenario.rest_tolerance), model.task_names
    results = list(api.Recognizer(model).replay(table))[: len(table)]
    times_s = table.times_s
    is_scored = table.labels.get_labeled_mask(times_s) & (times_s >= scenario.onset_s)
    statuses = np.array([result.status for result in results])
    has_cause = np.array([any(f.cause == scenario.cause for f in r.faults) for r in results])
    is_enabled = run_gates(results, tasks, scenario.on_threshold)[is_scored]
    is_false_positive = is_enabled & ~table.labels.get_active_mask(times_s, tasks)[is_scored]

    def get_last_time_s(mask: Sequence[bool]) -> float:
        latest_s = times_s[np.array(mask)].max(initial=scenario.onset_s)
        return latest_s + table.period_s - scenario.onset_s

    return [
        *(
            100 * np.mean(statuses[is_scored] == status)
            for status in (Status.OK, Status.UNFAMILIAR)
        ),
        100 * has_cause[is_scored].mean() if scenario.cause else np.nan,
        get_last_time_s(statuses == Status.OK) if scenario.onset_s and scenario.cause else np.nan,
        get_last_time_s([r.current_task != "" for r in results])
        if scenario.cause == FaultCause.ROBOT_STATIONARY
        else np.nan,
        np.nan
        if scenario.onset_s
        else score_predictions([predict_held_out(model, table, "")])["accuracy"],
        *(60 * mask.any(1).mean() for mask in (is_enabled, is_false_positive)),
    ]


def evaluate_fold(
    tables: Sequence[FeatureTable], features: FeatureConfig, job: tuple[str, dict[str, Scenario]]
) -> dict[str, list[list[float]]]:
    surgeon, scenarios = job
    model = TrainingConfig().fit(
        [t for t in tables if t.surgeon != surgeon], features, ExecutionContext(jobs=1)
    )
    return {
        name: [measure_trial(model, scenario, t) for t in scenario.tables]
        for name, scenario in scenarios.items()
    }


def run_files_benchmark() -> None:
    recordings = open_recordings(common.get_data_path("jigsaws", "Suturing"), READ_CONFIG)
    tables, features = TrainingConfig().load_tables(recordings, CONTEXT)
    scenarios = build_scenarios(recordings, tables, features)
    jobs = [
        (
            surgeon,
            {
                name: replace(item, tables=[t for t in item.tables if t.surgeon == surgeon])
                for name, item in scenarios.items()
            },
        )
        for surgeon in sorted({table.surgeon for table in tables})
    ]
    folds, rows = common.map_parallel(partial(evaluate_fold, tables, features), jobs), []
    for name in scenarios:
        values = np.array([row for item in folds for row in item[name]])
        summary = np.where(["worst" in c for c in COLUMNS[1:]], values.max(0), values.mean(0))
        rows.append((name, len(values), *(None if np.isnan(v) else float(v) for v in summary)))
    common.print_table(["scenario", *COLUMNS], rows)


def measure_stale_latency_s(model: Path, trial: Path, hang_s: float) -> float:
    """Return the stream time from a backbone hang to `STALE`. Frames arrive at up to 30 Hz."""
    compute_features, release = OnnxNetwork.__call__, threading.Event()
    now_s = 0.0

    def compute_or_block(backbone: OnnxNetwork, image: np.ndarray) -> np.ndarray:
        if now_s >= hang_s:
            release.wait()
        return compute_features(backbone, image)

    recognizer = api.Recognizer(model, live=True)
    recognizer.warm_up()
    OnnxNetwork.__call__ = compute_or_block
    try:
        for frame in open_single_recording(trial, READ_CONFIG).iter_samples([VIDEO]):
            now_s = frame.stamp_ns / NS_PER_S
            for result in recognizer.push(frame):
                if now_s >= hang_s and result.status == Status.STALE:
                    return now_s - hang_s
            time.sleep(1 / 30)
        return np.inf
    finally:
        release.set()
        OnnxNetwork.__call__ = compute_features


def measure_disable_latency_s(model: Path, trial: Path, wait_s: float) -> float:
    from support.rig import RosTestbed, wait_until

    with RosTestbed() as testbed:
        states = testbed.subscribe("enable", "std_msgs/msg/Bool")
        results = testbed.subscribe("task_probabilities", PROBABILITIES)
        testbed.start("task_recognizer", model=model)
        tasks = api.load_model(model).task_names
        testbed.start("device_gate", tasks=tasks, on_threshold=0.1, off_threshold=0.01)
        wait_until(lambda: results and states, 60)
        camera = testbed.start("recording_player", recording=trial, inputs=[VIDEO])
        wait_until(lambda: states[-1][1].data)
        time.sleep(wait_s)
        wait_until(lambda: states[-1][1].data)
        camera.kill()
        killed_s = time.monotonic()
        time.sleep(3)
        last_enabled_index = max(index for index, (_, state) in enumerate(states) if state.data)
        return states[last_enabled_index + 1][0] - killed_s


def run_live_benchmark() -> None:
    """Measure fault latencies with a 1 Hz model on the pretrained backbone."""
    trials = common.find_trials("Suturing", ["D003", "E003", "F003", "H003", "I003"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        training = common.find_trials("Suturing", ["C003", "C004", "G003"])
        model = Path(temporary_directory, "model")
        api.train(training, model, inputs=VIDEO, video_features="backbone", rate_hz=1)
        stale_latencies_s = [
            measure_stale_latency_s(model, trial, 10 + n / 5) for n, trial in enumerate(trials)
        ]
        disable_latencies_s = [
            measure_disable_latency_s(model, trial, n / 5) for n, trial in enumerate(trials)
        ]
    common.print_table(
        ["scenario", "trials", "worst, s"],
        [
            ("the backbone hangs: STALE after", len(stale_latencies_s), max(stale_latencies_s)),
            (
                "the camera is killed: gate off after",
                len(disable_latencies_s),
                max(disable_latencies_s),
            ),
        ],
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("files", "live"):
        {"files": run_files_benchmark, "live": run_live_benchmark}[part]()
