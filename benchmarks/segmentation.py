"""`auto` against the blind baseline and `ruptures`, with default and cross-validated parameters.

Usage: segmentation.py auto|held-out|speed
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import common  # isort: skip
import numpy as np
import ruptures
from common import ZHAO_TRIALS
from scipy.stats import qmc

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.samples import Array, is_jaw
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.evaluation.segmentation_scores import score_segments
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.kinematics import DETRENDED_POSITION, DWELL_OFFSET
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.segmentation.auto.config import AutoConfig, AutoInferenceConfig
from surgical_task_ros.segmentation.auto.method import METHOD, AutoMethod
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.pipeline import segment_tables
from surgical_task_ros.segmentation.signals import fill_forward, standardize

SCORES, SEEDS = ("seg_acc", "boundary_f1", "nmi"), range(3)
DATA_SETS = {
    "Suturing": ("jigsaws/Suturing", "kinematics"),
    "Needle Passing": ("jigsaws/Needle_Passing", "kinematics"),
    "DESK": ("desk", "kinematics"),
    "Suturing, video": ("jigsaws/Suturing", "video"),
    "Needle Passing, video": ("jigsaws/Needle_Passing", "video"),
    "Cholec80": ("cholec80", "video"),
}
# The most influential parameters, and the ranges that `held-out` searches.
RANGES = {
    "time_scale_factor_s": (18, 45),
    "relative_smoothing": (0.03, 0.12),
    "total_variance": (15, 100),
    "change_weight": (1.5, 12),
    "order_weight": (1, 5),
    "restart_evidence": (0.25, 1),
    "final_evidence": (0.12, 0.6),
    "direction_weight": (0.3, 2),
    "speed_weight": (0.25, 1.5),
    "rarity_weight": (0.5, 3),
    "max_states": (14, 40),
}
CANDIDATE_COUNT, BEST_COUNT = 64, 8
Tables = list[FeatureTable]
DataSet = tuple[Tables, FeatureConfig]


def load_data_set(name: str) -> DataSet:
    directory, inputs = DATA_SETS[name]
    read_config, context = ReadConfig(inputs=(inputs,)), ExecutionContext()
    segmenter, tables = METHOD.fit(
        open_recordings(common.get_data_path(directory), read_config), SegmentationConfig(), context
    )
    return tables, segmenter.features


def compute_scores(data_set: DataSet, job: tuple[AutoConfig, int]) -> list[float]:
    (tables, features), (config, seed) = data_set, job
    context = ExecutionContext(jobs=1, seed=seed)
    segmenter = AutoMethod(config).fit_tables(tables, features, SegmentationConfig(), context)
    labels = segment_tables(segmenter, tables, context)[1].labels
    return list(map(score_segments(tables, [labels[t.name] for t in tables]).get, SCORES))


def compute_all_scores(data_set: DataSet, jobs: list[tuple[AutoConfig, int]]) -> Array:
    return np.array(common.map_parallel(partial(compute_scores, data_set), jobs))


def compute_mean_scores(data_set: DataSet, config: AutoConfig) -> list[float]:
    return compute_all_scores(data_set, [(config, seed) for seed in SEEDS]).mean(0).tolist()


def extract_raw_signals(table: FeatureTable) -> Array:
    """Return standardized (ticks, dimensions) positions, rotations, velocities and jaw angles."""
    parts = []
    for name in table.blocks:
        values = fill_forward(table, name)
        values = (
            values[:, :1]
            if is_jaw(name)
            else np.delete(values, [DETRENDED_POSITION, DWELL_OFFSET], axis=1)
        )
        parts.append(values.reshape(len(table), -1))
    return standardize(np.hstack(parts))


def score_ruptures(tables: Tables, signals: list[Array]) -> dict[str, float]:
    """Return the scores of `ruptures`' kernel method, given the mean number of segments."""
    segment_count, labels = round(np.mean([len(table.labels.task_spans) for table in tables])), []
    for table, signal in zip(tables, signals, strict=True):
        ends = ruptures.KernelCPD("rbf", min_size=5).fit_predict(signal, n_bkps=segment_count - 1)
        edges_s = np.r_[table.times_s, table.duration_s][[0, *ends]]
        labels.append(
            Labels(tuple(Span(edges_s[n], edges_s[n + 1], str(n)) for n in range(segment_count)))
        )
    return score_segments(tables, labels)


def run_auto_benchmark() -> None:
    for name, (_, inputs) in DATA_SETS.items():
        tables, features = data_set = load_data_set(name)
        rows = [("auto", *compute_mean_scores(data_set, AutoConfig()))]
        if inputs == "kinematics":
            single_scores = [
                compute_scores(([t], features), (AutoConfig(), 0)) for t in tables[::3]
            ]
            rows.append(("auto, one recording at a time", *np.mean(single_scores, 0).tolist()))
            baseline = score_ruptures(tables, list(map(extract_raw_signals, tables)))
            rows.append(("ruptures, plain signals", *map(baseline.get, SCORES)))
        segmenter = METHOD.fit_tables(tables, features, SegmentationConfig(), ExecutionContext())
        baseline = score_ruptures(tables, [segmenter.predict(table)[1] for table in tables])
        rows.append(("ruptures, our signals", *map(baseline.get, SCORES)))
        rows.append(("blind", *map(baseline["blind"].get, SCORES)))
        common.print_table([name, *SCORES], rows)


def build_config(logarithms: Array) -> AutoConfig:
    values = dict(zip(RANGES, np.exp(logarithms).tolist(), strict=True))
    inference = AutoInferenceConfig(relative_smoothing=values.pop("relative_smoothing"))
    return AutoConfig(inference, **values | {"max_states": round(values["max_states"])})


def run_held_out_benchmark() -> None:
    """Score each data set with the geometric mean of the best candidates on the others."""
    points = qmc.Sobol(len(RANGES), seed=0).random(CANDIDATE_COUNT)
    candidates = qmc.scale(points, *np.log(list(RANGES.values())).T)
    jobs = [
        (replace(build_config(candidate), restarts=6), seed)
        for seed, candidate in enumerate(candidates)
    ]
    data_sets = {name: load_data_set(name) for name in DATA_SETS}
    tuning_names = [name for name in data_sets if not name.endswith("video")]
    candidate_scores = {
        name: compute_all_scores(data_sets[name], jobs).mean(1) for name in tuning_names
    }

    def select_parameters(held_out_name: str) -> Array:
        total_scores = sum(
            scores for name, scores in candidate_scores.items() if name != held_out_name
        )
        return candidates[np.argsort(-total_scores)[:BEST_COUNT]].mean(0)

    rows = [
        (
            n,
            *compute_mean_scores(
                data_sets[n], build_config(select_parameters(n.removesuffix(", video")))
            ),
        )
        for n in data_sets
    ]
    common.print_table(["held out", *SCORES], rows)
    common.print_table(
        ["chosen on all", ""], zip(RANGES, np.exp(select_parameters("")).tolist(), strict=True)
    )


def run_speed_benchmark() -> None:
    from interfaces import write_long_recording

    paths = common.find_trials("Suturing", ZHAO_TRIALS)
    with tempfile.TemporaryDirectory() as temporary_directory:
        api.segment(
            paths, trained := Path(temporary_directory, "trained"), method="tsc-scae", page=False
        )
        output_options = ("--out", Path(temporary_directory, "out"), "--force")
        autoencoder_options = ("--autoencoder", trained, "--no-page")
        runs = {
            "auto": (),
            "auto, no page": ("--no-page",),
            "tsc-scae, no page": ("--method", "tsc-scae", "--no-page"),
            "tsc-scae, given the SCAE, no page": ("--method", "tsc-scae", *autoencoder_options),
            "gmm, given the SCAE, no page": ("--method", "gmm", *autoencoder_options),
            "tsc, no page": ("--method", "tsc", "--no-page"),
            "gmm on kinematics, no page": (
                "--method",
                "gmm",
                "--inputs",
                "kinematics",
                "--no-page",
            ),
        }
        common.print_table(
            ["11 demonstrations", "s", "MB"],
            [
                (name, *common.measure_command("segment", *paths, *output_options, *options))
                for name, options in runs.items()
            ],
        )
        rows = []
        for count, minutes in ((2, 1), (20, 1), (2, 10)):
            directory = Path(temporary_directory, f"{count}x{minutes}")
            first_video = write_long_recording(directory, 60 * minutes, (320, 240))
            for index in range(1, count):
                for suffix in (".mp4", ".kinematics.csv"):
                    shutil.copy(first_video.with_suffix(suffix), directory / f"copy{index}{suffix}")
            rows.append(
                (count, minutes, *common.measure_command("segment", directory, *output_options))
            )
        common.print_table(["recordings", "minutes each", "auto, s", "MB"], rows)


if __name__ == "__main__":
    {"auto": run_auto_benchmark, "held-out": run_held_out_benchmark, "speed": run_speed_benchmark}[
        sys.argv[1]
    ]()
