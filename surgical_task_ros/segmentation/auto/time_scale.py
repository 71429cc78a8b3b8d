"""Unsupervised estimation of the time scale, which is the typical segment duration."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.signal import fftconvolve

from surgical_task_ros.features.config import BACKBONE
from surgical_task_ros.features.table import FeatureTable
from surgical_task_ros.segmentation.auto.config import AutoConfig, AutoInferenceConfig
from surgical_task_ros.segmentation.auto.signals import extract_speeds

_MAX_LAG_S = 30.0


def estimate_time_scale_s(
    tables: Sequence[FeatureTable], kinematics: Sequence[str], config: AutoConfig
) -> float:
    """Return the time scale in seconds.

    It is sublinear in the correlation time, because annotators label a slow robot more finely.
    """
    if not kinematics and BACKBONE in tables[0].blocks:
        return float(np.mean([table.duration_s for table in tables])) / config.phases_per_operation
    correlation_time_s = _estimate_correlation_time_s(tables, kinematics, config.inference)
    return math.sqrt(config.time_scale_factor_s * correlation_time_s)


def _estimate_correlation_time_s(
    tables: Sequence[FeatureTable], kinematics: Sequence[str], config: AutoInferenceConfig
) -> float:
    """Return the lag at which the autocorrelation of the speeds decays to 1 / e."""
    period_s = tables[0].period_s
    autocovariance = np.zeros(2 + round(_MAX_LAG_S / period_s))
    for table in tables:
        speeds = extract_speeds(table, kinematics, config)
        speeds -= speeds.mean(0)
        products = fftconvolve(speeds, speeds[::-1], axes=0).sum(1)[len(speeds) - 1 :]
        autocovariance[: len(products)] += products[: len(autocovariance)]
    # Sensor noise contributes only at lag 0, so lag 1 is the reference.
    has_decayed = autocovariance[1:] <= autocovariance[1] / math.e
    return (1 + int(np.r_[has_decayed, True].argmax())) * period_s
