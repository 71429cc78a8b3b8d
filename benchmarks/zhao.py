"""Zhao's methods against the paper's tables, and ablations of the departures from the paper.

Usage: zhao.py paper|departures|autoencoder
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import common  # isort: skip
import numpy as np
from common import ZHAO_TRIALS

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.images import resize_image
from surgical_task_ros.evaluation.segmentation_scores import score_segments
from surgical_task_ros.features.autoencoder import IMAGE_SIZE, encode_image
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.opening import open_recordings
from surgical_task_ros.io.recording import ReadConfig
from surgical_task_ros.segmentation.base import SegmentationConfig
from surgical_task_ros.segmentation.pipeline import segment_tables
from surgical_task_ros.segmentation.pmdd import PmddConfig
from surgical_task_ros.segmentation.zhao.autoencoder_trainer import fit_autoencoder
from surgical_task_ros.segmentation.zhao.config import ZhaoConfig
from surgical_task_ros.segmentation.zhao.method import METHOD, ZhaoMethod

TASKS, SEEDS = ("Suturing", "Needle_Passing"), range(3)
TRIAL_SETS = {"E": ZHAO_TRIALS[:5], "E+I": ZHAO_TRIALS[:8], "E+I+N": ZHAO_TRIALS}
READ_CONFIG, CONTEXT = ReadConfig(), ExecutionContext()
# Each variant's method, whether it uses the video, and whether it denoises.
VARIANTS = {
    "TSC (K)": ("tsc", False, False),
    "GMM (K)": ("gmm", False, False),
    "GMM-SCAE (V&K)": ("gmm", True, False),
    "TSC-SCAE (V&K)": ("tsc-scae", True, False),
    "TSC-SCAE (V&K*)": ("tsc-scae", True, True),
}
ABLATIONS = {
    "the defaults": {},
    "up to 8 visual clusters": {"max_branches": (8, 8, 2)},
    "all 70 codes": {"visual_components": 70},
    "pruning at 0.8": {"rho": 0.8},
}
Tables = list[FeatureTable]
DataSet = tuple[Tables, FeatureConfig]


def load_data_set(paths: list[Path] | Path) -> DataSet:
    """Return the tables and features. The autoencoder is trained once per task, as in the paper."""
    segmenter, tables = METHOD.fit(
        open_recordings(paths, READ_CONFIG), SegmentationConfig("gmm"), CONTEXT
    )
    return tables, segmenter.features


def compute_scores(
    data_set: DataSet, variant: str, config: ZhaoConfig, seed: int, taus: tuple[float, ...] = ()
) -> list[float]:
    """Return NMI, transition NMI, blind seg-acc, seg-acc, and seg-acc after PMDD at each τ."""
    (tables, features), (method, uses_video, denoise), context = (
        data_set,
        VARIANTS[variant],
        ExecutionContext(1, seed=seed),
    )
    if not uses_video:
        features = replace(features, inputs=tuple(n for n in features.inputs if n != "video"))
    options = SegmentationConfig(method, denoise=denoise, pmdd=False)
    segmenter = ZhaoMethod(config).fit_tables(tables, features, options, context)
    transition_ticks = map(segmenter.clusterer.find_transition_states, tables)
    times_s = [
        None if indices is None else t.times_s[indices]
        for t, indices in zip(tables, transition_ticks, strict=True)
    ]
    results = []
    for pmdd in (None, *map(PmddConfig, taus or [PmddConfig().tau])):
        labels = segment_tables(replace(segmenter, pmdd=pmdd), tables, context)[1].labels
        results.append(score_segments(tables, [labels[t.name] for t in tables], times_s))
    unmerged = results[0]
    summary = [
        unmerged["nmi"],
        unmerged.get("transition_nmi", np.nan),
        unmerged["blind"]["seg_acc"],
    ]
    return summary + [result["seg_acc"] for result in results]


def compute_mean_scores(*arguments: object, **options: object) -> list[float]:
    return np.mean(
        common.map_parallel(partial(compute_scores, *arguments, **options), SEEDS), 0
    ).tolist()


def print_paper_tables() -> None:
    """Print Tables III and V."""
    for task in TASKS:
        (tables, features), rows = load_data_set(common.find_trials(task, ZHAO_TRIALS)), []
        for set_name, names in TRIAL_SETS.items():
            subset = [table for table in tables if table.name[-4:] in names]
            rows += [
                (variant, set_name, *compute_mean_scores((subset, features), variant, ZhaoConfig()))
                for variant in VARIANTS
            ]
        common.print_table(
            [task, "set", "NMI", "transition NMI", "blind", "seg-acc", "with PMDD"], rows
        )


def run_ablations() -> None:
    taus = (0.55, 0.65, 0.75)
    header = ["NMI", "transition NMI", "blind", "seg-acc", *(f"PMDD at {tau}" for tau in taus)]
    data_sets = {
        task: (load_data_set(common.find_trials(task, ZHAO_TRIALS)), "TSC-SCAE (V&K*)")
        for task in TASKS
    }
    for name, (data_set, variant) in (
        data_sets | {"DESK": (load_data_set(common.get_data_path("desk")), "TSC (K)")}
    ).items():
        rows = [
            (ablation, *compute_mean_scores(data_set, variant, ZhaoConfig(**values), taus=taus))
            for ablation, values in ABLATIONS.items()
            if name != "DESK" or not ("visual" in ablation or "codes" in ablation)
        ]
        common.print_table([name, *header], rows)


def run_autoencoder_benchmark() -> None:
    import torch

    from surgical_task_ros.segmentation.zhao.autoencoder_network import Autoencoder, to_tensor

    # Not in the cache.
    context = ExecutionContext(seed=int(np.random.default_rng().integers(2**31)))
    recordings, weights = (
        open_recordings(common.find_trials("Suturing", ZHAO_TRIALS), READ_CONFIG),
        {},
    )
    training_s = common.measure_duration_s(
        lambda: weights.update(fit_autoencoder(recordings, context))
    )
    frames = [
        resize_image(f.pixels(), IMAGE_SIZE)
        for r in recordings
        for n, f in enumerate(r.iter_samples(["video"]))
        if n % 500 == 251
    ]
    network, images = Autoencoder.from_weights(weights), to_tensor(frames).contiguous()
    mean = images.mean(0)
    with torch.inference_mode():
        errors = [
            np.mean([float(((guess(x) - x) ** 2).mean()) for x in images[:, None]])
            for guess in (network, lambda _: mean)
        ]
        gap = max(
            abs(network.encode(x[None]).numpy().ravel() - encode_image(f, weights)).max()
            for f, x in zip(frames, images, strict=True)
        )
        plain_ms = 1e3 * np.median(
            [common.measure_duration_s(lambda x=x: network.encode(x[None])) for x in images]
        )
    ours_ms = 1e3 * np.median(
        [common.measure_duration_s(lambda f=f: encode_image(f, weights)) for f in frames]
    )
    header = [
        "training, s",
        "its MSE",
        "mean frame's",
        "encoding, ms",
        "PyTorch, ms",
        "times faster",
        "largest difference",
    ]
    common.print_table(
        header,
        [
            (
                training_s,
                f"{errors[0]:.4f}",
                f"{errors[1]:.4f}",
                ours_ms,
                plain_ms,
                plain_ms / ours_ms,
                f"{gap:.0e}",
            )
        ],
    )


if __name__ == "__main__":
    {
        "paper": print_paper_tables,
        "departures": run_ablations,
        "autoencoder": run_autoencoder_benchmark,
    }[sys.argv[1]]()
