import os
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from support.helpers import ROOT, STORED, open_recording

from surgical_task_ros import api
from surgical_task_ros.compute.execution import ExecutionContext
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.config import FeatureConfig
from surgical_task_ros.features.loading import load_tables
from surgical_task_ros.storage import cache
from surgical_task_ros.storage.serialization import (
    load_state_dict,
    save_state_dict,
    translate_load_errors,
)


def test_cache_key_depends_on_package_source_and_library_versions(tmp_path):
    package_copy = shutil.copytree(ROOT / "surgical_task_ros", tmp_path / "surgical_task_ros")

    def compute_key():
        code = "from surgical_task_ros.storage.cache import compute_key; print(compute_key())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    keys = [compute_key(), compute_key()]
    for file in (package_copy / "api" / "__init__.py", package_copy / "evaluation" / "splits.py"):
        file.write_text(file.read_text() + "\n")
        keys.append(compute_key())
    (tmp_path / "torch-99.dist-info").mkdir()
    (tmp_path / "torch-99.dist-info" / "METADATA").write_text("Name: torch\nVersion: 99\n")
    assert keys[0] == keys[1]
    assert len({*keys, compute_key()}) == 4


def test_modified_backbone_invalidates_cached_features(held_out_video, tmp_path):
    model = shutil.copytree(STORED / "backbone", tmp_path / "model")

    def is_video_decoded():
        stages = []
        api.recognize(model, held_out_video, hindsight=True, progress=lambda s, _: stages.append(s))
        return "reading" in stages

    assert [is_video_decoded(), is_video_decoded()] == [True, False]
    config = model / "backbone" / "config.json"
    config.write_text(config.read_text().replace("gelu", "relu"))
    assert is_video_decoded()


@pytest.mark.parametrize("change", ["samples", "video lag", "labels"])
def test_modified_samples_or_lag_invalidate_cached_features_but_labels_do_not(video_copy, change):
    def is_cache_miss():
        stages = []
        context = ExecutionContext(progress=lambda stage, _: stages.append(stage))
        load_tables(
            [open_recording(video_copy)], FeatureConfig(("PSM1",)), context, require_all_inputs=True
        )
        return "reading" in stages

    assert [is_cache_miss(), is_cache_miss()] == [True, False]
    if change == "samples":  # Size and mtime are preserved, as by some copy tools.
        table = video_copy.with_suffix(".kinematics.csv")
        original_stat = table.stat()
        table.write_bytes(table.read_bytes().replace(b"0.03", b"0.04"))
        os.utime(table, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    elif change == "video lag":
        video_copy.with_name("recordings.csv").write_text(
            f"recording,video_lag\n{video_copy.stem},0.1\n"
        )
    else:
        video_copy.with_suffix(".csv").write_text("start,end,label\n0,1,a\n")
    assert is_cache_miss() == (change != "labels")


def test_modified_label_invalidates_cached_folds(operations, tmp_path):
    data = shutil.copytree(operations, tmp_path / "data", ignore=shutil.ignore_patterns("*.mp4"))
    options = {"method": "quellec", "folds": ["synthetic_1"]}
    assert api.evaluate(data, **options)["tasks"]["Pull thread"]["f1"] > 0.6
    for labels in data.glob("*_[234].csv"):
        labels.write_text(labels.read_text().replace("Pull thread", "Other"))
    assert api.evaluate(data, **options)["tasks"]["Pull thread"]["f1"] == 0


def mutate_bytes(path):
    """Yield after each single-byte change of the file, except inside runs of ones."""
    original = path.read_bytes()
    for index, byte in enumerate(original):
        is_filler = original[index - 2 : index + 3] == b"\1" * 5
        for mask in () if is_filler else (0x01, 0x04, 0xFF):
            path.write_bytes(original[:index] + bytes([byte ^ mask]) + original[index + 1 :])
            yield index


def test_any_corrupt_byte_of_an_entry_is_a_cache_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("SURGICAL_TASK_CACHE", str(tmp_path))
    cache.put("key", {"name": "a", "values": np.arange(3)})
    assert cache.get("key", dict)["values"].tolist() == [0, 1, 2]
    shutil.copy(tmp_path / "key.npz", tmp_path / "other.npz")
    assert cache.get("other", dict) is None
    for index in mutate_bytes(tmp_path / "key.npz"):
        assert cache.get("key", dict) is None, index


def test_corrupt_byte_of_an_archive_is_rejected_or_has_no_effect(tmp_path):
    values = np.ones(5000, np.uint8)  # Longer than zipfile's read-ahead.
    save_state_dict(path := tmp_path / "model.npz", {"values": values})
    for index in mutate_bytes(path):
        with suppress(InputError), translate_load_errors(path):
            assert np.array_equal(load_state_dict(path)["values"], values), index


def test_least_recently_used_entries_are_evicted_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("SURGICAL_TASK_CACHE", str(tmp_path))
    monkeypatch.setenv("SURGICAL_TASK_CACHE_MB", "1")
    (tmp_path / "notes.npz").write_bytes(bytes(2_000_000))
    keys = [cache.compute_key(index) for index in range(5)]
    for index, key in enumerate(keys[:3]):
        cache.put_bytes(key, bytes(300_000))
        os.utime(tmp_path / f"{key}.npz", (index, index))
    assert cache.get_bytes(keys[0])
    cache.put_bytes(keys[3], bytes(300_000))
    cache.put_bytes(keys[4], bytes(1_500_000))
    assert [bool(cache.get_bytes(key)) for key in keys] == [True, False, True, True, False]
    assert (tmp_path / "notes.npz").exists()
    monkeypatch.setenv("SURGICAL_TASK_CACHE_MB", "2 GB")
    with pytest.raises(InputError, match="SURGICAL_TASK_CACHE_MB=2 GB: must be a whole number"):
        cache.put_bytes(keys[1], b"")
