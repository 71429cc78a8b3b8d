"""Models stored by any release give the same labels in every later release."""

import numpy as np
import pytest
from support.helpers import STORED, STORED_FORMAT_2

from surgical_task_ros import api
from surgical_task_ros.io.annotations.table import read_labels
from surgical_task_ros.models.store.directory import save_model

RECORDING = STORED / "operation.mp4"
MODELS = [
    *(STORED / name for name in ("learned", "quellec", "backbone")),
    *(STORED_FORMAT_2 / name for name in ("learned", "taught", "phases", "quellec")),
]


@pytest.fixture(params=MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored_model(request):
    return request.param


@pytest.mark.parametrize("hindsight", [False, True])
def test_stored_model_gives_its_released_labels(stored_model, hindsight, tmp_path):
    api.recognize(stored_model, RECORDING, out := tmp_path / "labels.csv", hindsight=hindsight)
    file_name = f"{stored_model.name}{'-hindsight' if hindsight else ''}.csv"
    assert read_labels(out).spans == read_labels(stored_model.parent / "labels" / file_name).spans


def test_stored_model_is_unchanged_when_saved_in_the_current_format(stored_model, tmp_path):
    save_model(api.load_model(stored_model), copy := tmp_path / "model")
    expected, actual = (api.recognize(model, RECORDING) for model in (stored_model, copy))
    assert actual.labels == expected.labels
    assert np.array_equal(actual.probabilities, expected.probabilities)
    assert str(STORED.parent).encode() not in (copy / "model.npz").read_bytes()


def test_stored_taught_model_keeps_its_taught_recording_removable():
    (description,) = api.inspect(STORED_FORMAT_2 / "taught")["models"]
    origins = [origin for task in description["tasks"] for origin in task["origins"]]
    assert {origin["recording"] for origin in origins if origin["taught"]} == {"synthetic_4"}
    assert "Transfer needle" in api.load_model(STORED_FORMAT_2 / "taught").task_names
    model = api.teach(STORED_FORMAT_2 / "taught", forget="synthetic_4")
    assert "Transfer needle" not in model.task_names


@pytest.mark.parametrize("stripes", [(0, 255), ((255, 0, 0), (255, 0, 0))], ids=["layout", "color"])
def test_format_1_model_rejects_an_out_of_distribution_image(stripes):
    image = np.empty((240, 320, 3), np.uint8)
    image[:120], image[120:] = stripes
    frames = (api.Frame.of(step * 10**8, image) for step in range(10))
    assert next(api.Recognizer(STORED / "learned").run(frames)).status == api.Status.UNFAMILIAR
