"""Fitting or loading a segmenter, and applying it to recordings. Labels are not used."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError, map_valid
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.io.recording import ReadConfig, Recording
from surgical_task_ros.segmentation.auto.clusterer import select_level
from surgical_task_ros.segmentation.base import SegmentationConfig, SegmentationMethod
from surgical_task_ros.segmentation.registry import DEFAULT_METHOD
from surgical_task_ros.segmentation.result import (
    ClusterRun,
    Segmentation,
    build_segments,
    find_cluster_runs,
)
from surgical_task_ros.segmentation.segmenter import Segmenter
from surgical_task_ros.segmentation.store import load_segmenter


def add_segmenter_inputs(read_config: ReadConfig, options: SegmentationConfig) -> ReadConfig:
    """Return `read_config` extended by the arms and signals of `options.model`."""
    if not options.model:
        return read_config
    features = load_segmenter(Path(options.model)).features
    return read_config.add_inputs(features.inputs, features.signals)


def segment_recordings(
    recordings: Sequence[Recording], options: SegmentationConfig, context: ExecutionContext
) -> tuple[Segmenter, list[FeatureTable], Segmentation]:
    """Return the fitted or loaded segmenter, the valid recordings' tables, and their segments."""
    if options.model:
        segmenter = _load_configured_segmenter(Path(options.model), options)
        tables = load_tables(
            recordings,
            segmenter.features,
            context,
            require_all_inputs=segmenter.clusterer.requires_all_inputs,
            weights=segmenter.autoencoder,
        )
    else:
        method = _import_method(options.method)
        options.check_options(method.supported_options, f"the method {options.method}")
        path = options.autoencoder
        autoencoder = load_segmenter(Path(path)).autoencoder if path else None
        segmenter, tables = method.fit(recordings, options, context, autoencoder)
    tables = map_valid(partial(_check_inputs, segmenter), tables)
    segmenter, segmentation = segment_tables(segmenter, tables, context)
    return segmenter, tables, segmentation


def segment_tables(
    segmenter: Segmenter, tables: Sequence[FeatureTable], context: ExecutionContext
) -> tuple[Segmenter, Segmentation]:
    """Return `segmenter`, with its `cluster_order` set if it was empty, and the segments."""
    runs_by_table = []
    for table in tables:
        clusters, signals = segmenter.predict(table)
        runs_by_table.append(find_cluster_runs(table, clusters, signals, segmenter.max_gap_s))
        context.progress("segmenting", len(runs_by_table) / len(tables))
    if not segmenter.cluster_order:
        segmenter = replace(segmenter, cluster_order=_sort_by_first_occurrence(runs_by_table))
    all_runs = [run for runs in runs_by_table for run in runs]
    return segmenter, Segmentation(build_segments(all_runs, segmenter.get_cluster_name))


def _import_method(name: str) -> SegmentationMethod:
    """Import a method and its training code, which applying a stored segmenter does not need."""
    if name == "auto":
        from surgical_task_ros.segmentation.auto.method import METHOD
    else:
        from surgical_task_ros.segmentation.zhao.method import METHOD
    return METHOD


def _load_configured_segmenter(path: Path, options: SegmentationConfig) -> Segmenter:
    options.check_options(("span_s", "clusters"), "--model, which is already fitted")
    segmenter = load_segmenter(path)
    if options.method not in (DEFAULT_METHOD, segmenter.method):
        raise InputError(f"--method {options.method}: {path} was fitted by {segmenter.method}")
    return select_level(segmenter, options) if options.selects_level else segmenter


def _check_inputs(segmenter: Segmenter, table: FeatureTable) -> FeatureTable:
    if not segmenter.clusterer.accepts(table):
        raise InputError(f"{table.name}: an input that the segmenter requires is missing")
    return table


def _sort_by_first_occurrence(runs_by_table: Iterable[Sequence[ClusterRun]]) -> list[int]:
    """Return the clusters, sorted by the median start time of their first run in a recording."""
    first_starts_s: dict[int, list[float]] = {}
    for runs in runs_by_table:
        for cluster, start_s in {run.cluster: run.start_s for run in reversed(runs)}.items():
            first_starts_s.setdefault(cluster, []).append(start_s)
    return sorted(first_starts_s, key=lambda cluster: float(np.median(first_starts_s[cluster])))
