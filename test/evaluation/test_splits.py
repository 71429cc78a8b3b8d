import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from surgical_task_ros import api
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.evaluation.splits import make_folds
from surgical_task_ros.features.table import FeatureTable

LABELS = {
    "manual": Labels((Span(0, 1, "a"),)),
    "predicted": Labels(is_predicted=True),
    "none": None,
}
SURGEONS = ["", "Ana", "ana", "Bo", *"CDEFGHIJKLMNOP"]


@given(
    st.lists(st.tuples(st.sampled_from(SURGEONS), st.sampled_from(list(LABELS))), max_size=40),
    st.sampled_from(["surgeon", "recording"]),
)
def test_training_and_test_groups_are_disjoint_and_each_recording_is_tested_once(extra_rows, split):
    rows = [("Ana", "manual"), ("Bo", "manual"), *extra_rows]
    tables = [
        FeatureTable(str(index), 0, 0.1, np.zeros(1), {}, {}, surgeon, LABELS[labels])
        for index, (surgeon, labels) in enumerate(rows)
    ]
    folds = make_folds(tables, split)

    def get_group(table):
        return table.surgeon.lower() if split == "surgeon" else table.name

    for fold in folds:
        test_groups = {get_group(table) for table, _ in fold.test_set}
        assert not test_groups & {get_group(table) for table in fold.training_tables}
        assert "" not in map(get_group, fold.training_tables)
    expected = [
        table.name for table in tables if table.labels is LABELS["manual"] and get_group(table)
    ]
    assert sorted(table.name for fold in folds for table, _ in fold.test_set) == sorted(expected)


def test_task_unique_to_the_held_out_recording_is_never_recognized(operations, tmp_path):
    data = shutil.copytree(operations, tmp_path / "data", ignore=shutil.ignore_patterns("*.mp4"))
    labels = data / "synthetic_1.csv"
    labels.write_text(labels.read_text().replace("Pull thread", "Secret"))
    tasks = api.evaluate(data, method="quellec", folds=["synthetic_1"])["tasks"]
    assert tasks["Secret"]["f1"] == 0
    assert tasks["Push needle"]["f1"] > 0.6
