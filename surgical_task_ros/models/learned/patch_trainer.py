"""Trains the patch layer with PyTorch, by multiple-instance learning from the frames' classes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from surgical_task_ros.compute.torch_setup import use_seed
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import PATCHES
from surgical_task_ros.models.base import TrainingSet
from surgical_task_ros.models.learned.balanced_index import compute_balanced_weights
from surgical_task_ros.models.learned.config import PatchConfig
from surgical_task_ros.models.learned.optimizers import AdamW
from surgical_task_ros.models.learned.patch_layer import PatchLayer
from surgical_task_ros.models.learned.windows import limit_pseudo_label_weights

_STATISTICS_FRAMES = 512  # For the channels' means and standard deviations.


class _FrameSampler:
    """Samples labeled frames. Classes are equally likely, and so are a class's recordings."""

    def __init__(self, data: TrainingSet, seed: int) -> None:
        examples = [*data.labeled, *data.pseudo_labeled]
        self._patches = [example.table.blocks.get(PATCHES, np.empty(0)) for example in examples]
        ticks = [np.flatnonzero(e.known & e.table.get_block_mask(PATCHES)) for e in examples]
        self._ticks = np.concatenate(ticks)
        self._examples = np.repeat(np.arange(len(examples)), [len(rows) for rows in ticks])
        self._classes = np.concatenate(
            [
                e.get_class_indices(data.classes)[rows]
                for e, rows in zip(examples, ticks, strict=True)
            ]
        )
        weights = compute_balanced_weights(self._classes, self._examples)
        limit_pseudo_label_weights(weights, is_pseudo=self._examples >= len(data.labeled))
        weights /= np.bincount(self._classes, weights)[self._classes]
        self._cumulative_weights, self._rng = np.cumsum(weights), np.random.default_rng(seed)

    def __len__(self) -> int:
        return len(self._ticks)

    def sample(self, count: int, device: str) -> Sequence[torch.Tensor]:
        """Return (count, patches, channels) patches and (count,) class indices."""
        draws = self._rng.uniform(0, self._cumulative_weights[-1], count)
        rows: Array = np.searchsorted(self._cumulative_weights, draws)
        patches = np.array([self._patches[self._examples[row]][self._ticks[row]] for row in rows])
        classes = torch.from_numpy(self._classes[rows]).to(device)
        return torch.from_numpy(patches).to(device).float(), classes


def fit_patch_layer(data: TrainingSet, config: PatchConfig, seed: int, device: str) -> PatchLayer:
    """Return the layer without its output head, with the standardization folded into it."""
    sampler = _FrameSampler(data, seed)
    step_count = max(config.min_step_count, int(config.step_factor * len(sampler) ** 0.5))
    with use_seed(seed):
        std, mean = torch.std_mean(sampler.sample(_STATISTICS_FRAMES, device)[0], (0, 1))
        std += 1e-6
        layer = nn.Linear(len(mean), config.unit_count).to(device)
        head = nn.Linear(config.unit_count, len(data.classes)).to(device)
        parameters = [*layer.parameters(), *head.parameters()]
        optimizer = AdamW(parameters, config.weight_decay)
        for step in range(step_count):
            patches, classes = sampler.sample(config.batch_size, device)
            # Another patient, scope or light shifts all patches of a frame alike.
            shifts = config.shift_std * torch.randn(len(patches), 1, len(mean)).to(device)
            activations = layer((patches - mean) / std + shifts).amax(1).relu()
            mask = (torch.rand(activations.shape) > config.dropout).to(device)
            logits = head(activations * mask / (1 - config.dropout))
            for parameter in parameters:
                parameter.grad = None
            nn.functional.cross_entropy(
                logits, classes, label_smoothing=config.label_smoothing
            ).backward()
            optimizer.step(config.learning_rate * (1 - step / step_count))
    weight = (layer.weight / std).T.detach()
    bias = layer.bias.detach() - mean @ weight
    return PatchLayer(np.ascontiguousarray(weight.cpu().numpy()), bias.cpu().numpy())
