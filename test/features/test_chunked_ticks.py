"""A table's regular rows skip the creation of samples, and must give the same ticks."""

from dataclasses import replace

import numpy as np
import pytest
from support.helpers import open_recording, summarize_results

from surgical_task_ros.core.chunks import SampleChunk
from surgical_task_ros.core.samples import Pose
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.extractor import FeatureExtractor
from surgical_task_ros.features.table import extract_table
from surgical_task_ros.inference.recognizer import Recognizer
from surgical_task_ros.io.kinematics.table import write_kinematics
from surgical_task_ros.simulation.operation import INPUTS, Operation

KINEMATICS = INPUTS[1:]


def write_irregular_table(directory, seed, row_stride=1):
    """Write jittered rows with gaps, duplicates, invalid poses and a missing arm."""
    rng, rows = np.random.default_rng(seed), {}
    for sample in Operation(seed, 3).iter_samples():
        if sample.input != "video":
            rows.setdefault(sample.stamp_ns, []).append(sample)
    samples, offset_ns, missing_count = [], 0, 0
    for stamp_ns in list(rows)[::row_stride]:
        draw = rng.random()
        offset_ns += int(rng.uniform(0.2e9, 0.7e9)) * (draw < 0.006)
        missing_count = rng.integers(20) if 0.01 < draw < 0.014 else max(0, missing_count - 1)
        shifted_ns = stamp_ns + offset_ns + int(rng.integers(10**7))
        for sample in rows[stamp_ns][: 2 if missing_count else None]:
            if isinstance(sample, Pose) and draw > 0.996:
                sample = replace(sample, position=[np.nan] * 3)
            samples.append(replace(sample, stamp_ns=shifted_ns))
    write_kinematics(path := directory / "a.kinematics.csv", KINEMATICS, samples)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:100], lines[99], lines[97], *lines[100:]]))
    return path


@pytest.mark.parametrize(
    ("inputs", "rate_hz", "lag_s", "row_stride"),
    [
        (KINEMATICS, 10, 0, 1),
        (KINEMATICS, 1, 0.4, 1),
        (KINEMATICS, 10, -1.3, 4),
        (INPUTS, 7, 0.2, 1),
        (KINEMATICS[:2], 10, 0, 1),
    ],
)
@pytest.mark.parametrize("seed", [1, 2])
def test_table_equals_that_of_single_samples(tmp_path, seed, inputs, rate_hz, lag_s, row_stride):
    recording = open_recording(write_irregular_table(tmp_path, seed, row_stride), video_lag_s=lag_s)
    assert_chunks_give_the_same_table(recording, FeatureConfig(inputs, rate_hz=rate_hz))


def test_arms_and_a_signal_of_one_table_stay_in_chunks(tmp_path):
    recording = open_recording(write_irregular_table(tmp_path, 1), signals="grip=PSM1_jaw")
    assert "signal:grip" in recording.inputs
    assert_chunks_give_the_same_table(recording, FeatureConfig(recording.inputs))


def assert_chunks_give_the_same_table(recording, config):
    stream = recording.iter_chunked_stream(config.inputs)
    assert any(isinstance(item, SampleChunk) for item in stream)
    actual = extract_table(recording, config)
    expected = extract_table(recording, config, FeatureExtractor(config).__call__)
    assert actual.stamps_ns.tolist() == expected.stamps_ns.tolist()
    assert (actual.frame_ids, list(actual.blocks)) == (expected.frame_ids, list(expected.blocks))
    for name, values in expected.blocks.items():
        np.testing.assert_allclose(actual.blocks[name], values, rtol=1e-6, atol=1e-9)


def test_results_equal_those_of_single_samples(tmp_path, get_model):
    recording = open_recording(write_irregular_table(tmp_path, 3))
    recognizer = Recognizer(get_model())
    expected = [result for sample in recording.iter_samples() for result in recognizer.push(sample)]
    expected += recognizer.finish()
    actual = recognizer.run(recording.iter_chunked_stream(INPUTS))
    assert summarize_results(actual) == summarize_results(expected)
