"""Feature tables of synthetic operations, as a backbone would give them. No image is involved."""

import numpy as np

from surgical_task_ros.core.samples import NS_PER_S, VIDEO
from surgical_task_ros.core.spans import Labels, Span
from surgical_task_ros.features.config import BACKBONE, PATCHES, FeatureConfig
from surgical_task_ros.features.table import FeatureTable

FEATURES = FeatureConfig((VIDEO,), BACKBONE, rate_hz=1.0, patch_count=16)


def make_operation(seed, tick_count, *, phase_count=5, channel_count=8):
    """Return ordered phases at 1 Hz. Each has a global appearance, and a tool in one patch.

    Phase n's appearance and tool are offsets in channel n. Each operation also has its own offset.
    """
    rng = np.random.default_rng(seed)
    durations = rng.lognormal(0, 0.4, phase_count)
    edges = np.round(np.r_[0, durations.cumsum()] / durations.sum() * tick_count).astype(int)
    phases = np.repeat(np.arange(phase_count), np.diff(edges))
    features = rng.standard_normal((tick_count, 2 * channel_count), np.float32)
    features += rng.normal(0, 0.2, 2 * channel_count)
    features[np.arange(tick_count), phases] += 2
    patches = rng.standard_normal((tick_count, FEATURES.patch_count, channel_count), np.float32)
    tool_patches = rng.integers(FEATURES.patch_count, size=tick_count)
    patches[np.arange(tick_count), tool_patches, phases] += 8
    spans = (Span(float(edges[n]), float(edges[n + 1]), f"phase {n}") for n in range(phase_count))
    blocks = {BACKBONE: features.astype(np.float16), PATCHES: patches.astype(np.float16)}
    stamps_ns = np.arange(tick_count) * NS_PER_S
    return FeatureTable(
        f"operation_{seed}", 0, 1.0, stamps_ns, blocks, {}, labels=Labels(tuple(spans))
    )
