"""How well the outlier score finds DESK's failed attempts, and the group measures find novices."""

import csv
import tempfile
from pathlib import Path

import common  # isort: skip

import numpy as np
from sklearn.metrics import roc_auc_score

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.retrieval.span_selection import (
    MAX_OUTLIER_SCORE,
    read_labeled_spans,
    score_outliers,
)

SIGNS = {"seconds": 1, "path_length_m": 1, "smoothness": -1, "reference_distance": 1}


def score_failures() -> list[float]:
    context = ExecutionContext()
    spans = read_labeled_spans(open_recordings(common.get_data_path("desk"), ReadConfig()), context)
    has_failed = np.array([item.columns.get("success") == "False" for item in spans])
    scores = score_outliers(spans, context)
    is_dropped = scores > MAX_OUTLIER_SCORE
    counts = has_failed, is_dropped, has_failed & is_dropped
    return [len(spans), *(int(mask.sum()) for mask in counts), roc_auc_score(has_failed, scores)]


def score_skill(exercise: str) -> list[object]:
    """Return each measure's AUC within a task, averaged with the tasks' row counts as weights."""
    with tempfile.TemporaryDirectory() as directory:
        data = common.get_data_path("jigsaws", exercise)
        api.report(data, directory, inputs="kinematics", group_by="skill")
        lines = Path(directory, "review/procedure.csv").read_text("utf-8-sig").splitlines()
    rows_by_task: dict[str, list[dict[str, str]]] = {}
    for row in csv.DictReader(lines):
        if row["group"] in ("expert", "novice") and all(row[column] for column in SIGNS):
            rows_by_task.setdefault(row["task"], []).append(row)
    tasks = [rows for rows in rows_by_task.values() if len({row["group"] for row in rows}) == 2]
    areas = [
        [
            roc_auc_score(
                [r["group"] == "novice" for r in rows], [sign * float(r[c]) for r in rows]
            )
            for c, sign in SIGNS.items()
        ]
        for rows in tasks
    ]
    return [exercise, *np.average(areas, 0, list(map(len, tasks))).tolist()]


if __name__ == "__main__":
    common.print_table(["DESK's spans", "failed", "dropped", "both", "AUC"], [score_failures()])
    common.print_table(["AUC of novices", *SIGNS], map(score_skill, ["Suturing", "Needle_Passing"]))
