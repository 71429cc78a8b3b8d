from itertools import islice

from surgical_task_ros.core.samples import Jaw
from surgical_task_ros.io.resampling import iter_nearest_samples

NS_PER_MS = 1_000_000


def test_each_tick_gets_the_nearest_sample_within_the_maximum_distance():
    samples = [Jaw(time_ms * NS_PER_MS, "PSM1", time_ms) for time_ms in (10, 80, 130, 490)]
    nearest = islice(iter_nearest_samples(samples, 0, 10, max_distance_s=0.1), 7)
    assert [sample and sample.angle for sample in nearest] == [10, 80, 130, None, 490, 490, None]


def test_an_input_without_samples_is_missing_at_every_tick():
    assert list(islice(iter_nearest_samples([], 0, 10), 3)) == [None] * 3
