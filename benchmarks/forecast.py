"""The forecast, pauses and mirroring, with one operator or operation left out.

Usage: forecast.py [Suturing|Needle_Passing|DESK|Cholec80]
Gesture models use kinematics and one network, to save time.
"""

import sys
from collections.abc import Sequence
from functools import partial

import common  # isort: skip

import numpy as np
from operator_states import measure_operator_states

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.evaluation.cross_validation import predict_held_out
from surgical_task_ros.evaluation.recognition_scores import RecordingPrediction, score_predictions
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.models.learned import method
from surgical_task_ros.models.learned.config import LearnedConfig
from surgical_task_ros.training.config import TrainingConfig

DATA_SETS = {
    "Suturing": ("jigsaws/Suturing", "kinematics"),
    "Needle_Passing": ("jigsaws/Needle_Passing", "kinematics"),
    "DESK": ("desk", "kinematics"),
    "Cholec80": ("cholec80", "video"),
}
SCORES = (
    *("accuracy", "edit"),
    *("time_remaining_error_s", "time_remaining_error_baseline_s", "interval_coverage"),
    *("alert_hits", "alert_hits_baseline"),
    *("last_second_next_task", "last_second_next_task_baseline"),
    *("procedure_remaining_error_s", "procedure_remaining_error_baseline_s"),
)


def get_group(table: FeatureTable) -> str:
    return table.surgeon or table.name


def run_fold(
    recordings: Sequence[Recording],
    tables: Sequence[FeatureTable],
    features: FeatureConfig,
    group: str,
) -> tuple[list[RecordingPrediction], list[dict[str, float]]]:
    method.METHOD = method.LearnedMethod(LearnedConfig(kinematic_members=1))
    training = [table for table in tables if get_group(table) != group]
    model = TrainingConfig().fit(training, features, ExecutionContext(jobs=1))
    held_out = [table for table in tables if get_group(table) == group]
    by_name = {recording.name: recording for recording in recordings}
    states = [
        measure_operator_states(model, by_name[table.name], table)
        for table in held_out
        if model.mean_poses
    ]
    return [predict_held_out(model, table, group) for table in held_out], states


def score_data_set(name: str) -> dict:
    directory, modality = DATA_SETS[name]
    recordings = open_recordings(common.get_data_path(directory), ReadConfig(inputs=(modality,)))
    tables, features = TrainingConfig().load_tables(recordings, ExecutionContext())
    groups = sorted(set(map(get_group, tables)))
    folds = common.map_parallel(partial(run_fold, recordings, tables, features), groups)
    scores = score_predictions([prediction for fold, _ in folds for prediction in fold])
    states = [state for _, fold in folds for state in fold]
    return {key: scores.get(key) for key in SCORES} | {
        key: float((np.median if key.endswith("_s") else np.mean)([s[key] for s in states]))
        for key in (states[0] if states else ())
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or DATA_SETS:
        common.print_table(["score", name], score_data_set(name).items())
