"""Simulation of the device gate on held-out recordings, over a grid of its parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import yaml

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.core.results import FORECAST_TIMES
from surgical_task_ros.core.spans import find_runs
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction, Scores
from surgical_task_ros.inference.gate import Gate, GateConfig, GateForecast, GateInput
from surgical_task_ros.inference.timeline import Timeline

_THRESHOLDS = ((0.5, 0.4), (0.7, 0.4), (0.7, 0.7), (0.9, 0.4), (0.9, 0.7), (0.97, 0.7), (0.97, 0.9))
_DWELLS_S, _HOLDS_S = (0.0, 0.2, 0.5, 1.0), (0.0, 0.5)
_LEADS_S = (0.5, 1.0)  # Each is tried with the default dwell time and hold time.
_GRID_PARAMETERS = ("on_threshold", "off_threshold", "dwell_s", "hold_s", "lead_s")


@dataclass(frozen=True)
class GateEvaluationConfig:
    tasks: Sequence[str]  # If it is empty, no gate is evaluated.
    false_on: float | None  # The maximum false-on time, in seconds per minute.
    out: Path | None

    def validate(self, *, is_live: bool, model_count: int) -> None:
        """Raise `InputError` if the options conflict with each other or with the evaluation."""
        if not self.tasks:
            if self.false_on is not None or self.out:
                raise InputError(
                    "--false-on and --out require --gate, which names the gate's tasks"
                )
            return
        if not is_live:
            raise InputError(
                "--gate requires live probabilities: a model or a method of train, "
                "without --hindsight"
            )
        if self.false_on is not None and not 0 <= self.false_on < math.inf:
            raise InputError(f"false-on {self.false_on}: must be 0 or more seconds per minute")
        if self.out and (self.false_on is None or model_count > 1):
            raise InputError(
                "--out writes the parameters of one gate; pass --false-on and at most one model"
            )

    def add_scores(
        self, scores: Scores, predictions: Sequence[RecordingPrediction], context: ExecutionContext
    ) -> Scores:
        """Return `scores` with the gate's scores under "gate", if there are `tasks`."""
        if not self.tasks:
            return scores
        # On a recording that is in the archives, any parameters would appear safe.
        archived = scores.get("in_archives", ())
        held_out = [
            prediction for prediction in predictions if prediction.table.name not in archived
        ]
        if not held_out:
            raise InputError(
                f"{scores['model']}: has all these recordings in its archives; "
                "--gate requires held-out recordings"
            )
        return scores | {"gate": score_gate(held_out, self.tasks, self.false_on, context)}


def score_gate(
    predictions: Sequence[RecordingPrediction],
    tasks: Sequence[str],
    max_false_on_s_per_min: float | None,
    context: ExecutionContext,
) -> Scores:
    """Return a row of scores for each grid point, and the best row within the limit, if it is set."""
    timelines = [prediction.timeline for prediction in predictions if prediction.timeline]
    model_tasks = {task for timeline in timelines for task in timeline.tasks}
    if unknown := [task for task in tasks if task not in model_tasks]:
        raise InputError(
            f"gate {unknown[0]!r}: no such task; choose from {', '.join(sorted(model_tasks))}"
        )
    grid = [
        GateConfig(tasks, on_threshold, off_threshold, dwell_s, hold_s=hold_s)
        for (on_threshold, off_threshold), dwell_s, hold_s in product(
            _THRESHOLDS, _DWELLS_S, _HOLDS_S
        )
    ]
    grid += [
        GateConfig(tasks, *pair, lead_s=lead_s) for pair, lead_s in product(_THRESHOLDS, _LEADS_S)
    ]
    results = context.map_valid(partial(_simulate_gates, grid), predictions, "simulating the gate")
    rows: list[Scores] = []
    for config, runs in zip(grid, zip(*results, strict=True), strict=True):
        totals = np.sum([run.totals for run in runs], axis=0).tolist()
        labeled_s, task_s, true_on_s, false_on_s, switch_on_count, false_count = totals
        delays_s = [delay_s for run in runs for delay_s in run.delays_s]
        detected_s = [delay_s for delay_s in delays_s if delay_s is not None]
        if not task_s:
            raise InputError(f"gate {', '.join(tasks)}: no held-out recording has a span of it")
        rows.append(
            {
                **{name: getattr(config, name) for name in _GRID_PARAMETERS},
                "coverage": 100 * true_on_s / task_s,
                "false_on_s_per_min": 60 * false_on_s / labeled_s,
                "switch_ons_per_min": 60 * switch_on_count / labeled_s,
                "false_activations_per_min": 60 * false_count / labeled_s,
                "missed_spans": 100 * (1 - len(detected_s) / len(delays_s)),
                "delay_s": float(np.median(detected_s)) if detected_s else None,
                "is_default": config == GateConfig(tasks),
            }
        )
    scores: Scores = {"tasks": list(tasks), "settings": rows}
    if max_false_on_s_per_min is not None:
        scores["best"] = _select_best_row(rows, max_false_on_s_per_min)
    return scores


@dataclass(frozen=True)
class _GateRun:
    """One gate's results on one recording."""

    # Labeled, task, true-on and false-on seconds, and the numbers of all and of false switch-ons.
    totals: Sequence[float]
    # For each span, the time from its start to the switch-on. Negative is early, and None a miss.
    delays_s: Sequence[float | None]


def _simulate_gates(grid: Sequence[GateConfig], prediction: RecordingPrediction) -> list[_GateRun]:
    timeline, times_s = prediction.timeline, prediction.table.times_s
    assert timeline
    inputs = _build_gate_inputs(timeline)
    is_labeled, has_prediction = prediction.is_labeled, prediction.has_prediction
    is_task = prediction.true.get_active_mask(times_s, grid[0].tasks).any(1)
    ticks, runs = timeline.find_ticks(times_s), []
    true_spans = [slice(start, stop) for start, stop in find_runs(is_task) if is_task[start]]
    for config in grid:
        # A task that is absent from a fold's training set has no probability.
        gate = Gate(
            replace(config, tasks=[task for task in config.tasks if task in timeline.tasks])
        )
        outputs = [gate.update(value, value.received_s, value.stamp_s).enabled for value in inputs]
        is_on = np.array(outputs)[ticks] & has_prediction
        is_rising_edge = is_on & ~np.r_[False, is_on[:-1]]
        durations_s = [
            prediction.table.period_s * (is_labeled & mask).sum()
            for mask in (is_labeled, is_task, is_on & is_task, is_on & ~is_task)
        ]
        activations = [slice(start, stop) for start, stop in find_runs(is_on) if is_on[start]]
        false_count = sum(bool(is_labeled[r].any() and not is_task[r].any()) for r in activations)
        switch_on_s = times_s[np.maximum.accumulate(np.arange(len(is_on)) * is_rising_edge)]
        delays_s = [
            float(switch_on_s[span][is_on[span].argmax()] - times_s[span.start])
            if is_on[span].any()
            else None
            for span in true_spans
        ]
        runs.append(
            _GateRun([*durations_s, (is_rising_edge & is_labeled).sum(), false_count], delays_s)
        )
    return runs


def _build_gate_inputs(timeline: Timeline) -> list[GateInput]:
    remaining_s = timeline.forecast_times_s[:, FORECAST_TIMES.index("time_remaining_s")].tolist()
    inputs = []
    for tick, time_s in enumerate(timeline.times_s.tolist()):
        current, following = (
            dict(zip(timeline.tasks, values[tick].tolist(), strict=True))
            for values in (timeline.probabilities, timeline.next_probabilities)
        )
        forecast = GateForecast(time_s, remaining_s[tick], following)
        inputs.append(GateInput(time_s, time_s, int(timeline.statuses[tick]), current, forecast))
    return inputs


def _select_best_row(rows: Sequence[Scores], max_false_on_s_per_min: float) -> Scores:
    """Maximize coverage within the limit. Break ties by false-on time, then by switch-ons."""
    rows = [row for row in rows if row["coverage"]]
    feasible = [row for row in rows if row["false_on_s_per_min"] <= max_false_on_s_per_min]
    if not feasible:
        rates = [row["false_on_s_per_min"] for row in rows]
        hint = f"; the minimum is {min(rates):.2f}" if rates else ""
        raise InputError(
            f"false-on {max_false_on_s_per_min:g}: no parameters with nonzero coverage "
            f"meet this limit{hint}"
        )
    return max(
        feasible,
        key=lambda row: (row["coverage"], -row["false_on_s_per_min"], -row["switch_ons_per_min"]),
    )


def write_gate_parameters(path: Path, scores: Scores) -> None:
    """Write `scores["best"]` as a ROS parameter file for `device_gate`."""
    best = scores["best"]
    # Unquoted, ROS would parse a name such as `y` or `1e3` as another type.
    tasks = yaml.safe_dump(
        scores["tasks"], default_style='"', default_flow_style=True, allow_unicode=True, width=2**30
    )
    lines = [
        f"# On held-out recordings, the coverage of the tasks is {best['coverage']:.1f} %,",
        f"# and the false-on time is {best['false_on_s_per_min']:.2f} s per minute.",
        "/**:",
        "  ros__parameters:",
        f"    tasks: {tasks.strip()}",
        *(f"    {name}: {best[name]}" for name in _GRID_PARAMETERS),
    ]
    path.write_text("\n".join(lines) + "\n", "utf-8")
