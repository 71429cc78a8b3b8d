"""A detector of local evidence, such as a tool, that a frame's global embedding misses."""

from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.table import apply_in_batches
from surgical_task_ros.storage.schema import declare_schema


@dataclass(frozen=True)
class PatchLayer:
    """One layer that is applied to every patch, and max-pooled over a frame's patches."""

    weight: Array  # (channels, units)
    bias: Array  # (units,)

    def __call__(self, patches: Array) -> Array:
        """Return the (ticks, units) activations of (ticks, patches, channels)."""
        return apply_in_batches(self._apply, patches)

    def _apply(self, patches: Array) -> Array:
        responses = patches.astype(np.float32) @ self.weight
        return np.asarray(np.maximum(responses.max(1) + self.bias, 0))


declare_schema(PatchLayer, weight="weight", bias="bias")
