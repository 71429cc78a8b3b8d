from concurrent.futures import Future

import pytest

from surgical_task_ros.features.backbone.scheduler import BackboneScheduler
from surgical_task_ros.features.config import FeatureConfig


class Runner:
    """Its result is the submitted value, unless it is blocked."""

    input_size, max_queue_length = (224, 224), 2

    def __init__(self, is_blocked=False):
        self.is_blocked, self.submitted = is_blocked, []

    def submit(self, image, pool):
        self.submitted.append(image)
        future = Future()
        if not self.is_blocked:
            future.set_result(image)
        return future


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rate_hz": 3}, [None, None, None, 0, 0, 0, 3, 3]),
        ({"rate_hz": 1}, list(range(8))),
        ({"rate_hz": 1, "legacy_video": True}, [None, *range(7)]),
    ],
)
def test_features_have_a_fixed_latency_in_ticks(options, expected):
    scheduler = BackboneScheduler(Runner(), FeatureConfig(("video",), **options), is_live=False)
    futures = map(scheduler.update, range(8))
    assert [future and future.result() for future in futures] == expected


def test_late_backbone_neither_blocks_nor_accumulates_images():
    runner = Runner(is_blocked=True)
    scheduler = BackboneScheduler(runner, FeatureConfig(("video",), rate_hz=1), is_live=True)
    assert [scheduler.update(tick) is None for tick in range(5)] == [False, *[True] * 4]
    assert (scheduler.is_late, runner.submitted) == (True, [0])
