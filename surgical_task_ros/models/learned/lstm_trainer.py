"""Trains one LSTM on one view, with PyTorch."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from surgical_task_ros.compute.torch_setup import use_seed
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.config import to_fractional_ticks
from surgical_task_ros.features.kinematics import KinematicScaler
from surgical_task_ros.models.learned.augmentation import (
    augment_arms,
    augment_embeddings,
    augment_grids,
    augment_scalars,
    drop_inputs,
)
from surgical_task_ros.models.learned.config import CURRENT_HEAD, HINDSIGHT_HEAD, LearnedConfig
from surgical_task_ros.models.learned.lstm_torch import TorchLstm
from surgical_task_ros.models.learned.optimizers import AdamW, Muon
from surgical_task_ros.models.learned.windows import TrainingSequence, WindowSampler

_MAX_COUNTED_TICKS = 1_000_000  # Bounds the training time: more labels add no steps.


def fit_lstm(
    sequences: Sequence[TrainingSequence],
    class_count: int,
    scaler: KinematicScaler | None,
    config: LearnedConfig,
    seed: int,
    *,
    device: str,
) -> dict[str, Array]:
    """Return one member's weights. `sequences` are kinematics if there is a `scaler`, else video."""
    rng = np.random.default_rng(seed)
    sampler = WindowSampler(sequences, class_count, config, has_past_head=scaler is None)
    step_factor = config.kinematic_step_factor if scaler else config.video_step_factor
    tick_count = min(sampler.labeled_tick_count, _MAX_COUNTED_TICKS)
    step_count = max(config.min_step_count, int(step_factor * tick_count**0.5))
    with use_seed(seed):
        first_inputs, first_labels, _ = _sample_augmented_batch(sampler, scaler, config, rng)
        input_shape, head_count = first_inputs.shape[2:], first_labels.shape[2]
        generator = torch.Generator().manual_seed(seed)
        horizons = torch.tensor([*map(to_fractional_ticks, config.horizons_s)], device=device)
        horizon_count = len(horizons) if scaler else 0
        network = TorchLstm(input_shape, class_count, head_count, config, generator, horizon_count)
        network.to(device)
        muon, adam = _create_optimizers(network, config.weight_decay)
        head_weights = torch.full((head_count,), config.auxiliary_head_weight, device=device)
        head_weights[[CURRENT_HEAD, HINDSIGHT_HEAD]] = 1
        class_weights = torch.tensor(sampler.class_weights, device=device).float()
        for step in range(step_count):
            batch = _sample_augmented_batch(sampler, scaler, config, rng)
            inputs, labels, remaining = (torch.from_numpy(array).to(device) for array in batch)
            mixup_weights = rng.beta(config.mixup_alpha, config.mixup_alpha, len(inputs))
            mix = partial(_apply_mixup, torch.from_numpy(mixup_weights).float().to(device))
            logits, horizon_logits = network(mix(inputs, 0))
            targets = mix(_encode_one_hot(labels, class_weights), 1)
            loss = _compute_generalized_cross_entropy(logits, targets, config.loss_q) @ head_weights
            if horizon_logits is not None:
                outcomes = mix(_encode_outcomes(remaining, horizons), 1)
                log_probabilities = logsigmoid(torch.stack([horizon_logits, -horizon_logits]))
                loss -= config.horizon_head_weight * (outcomes * log_probabilities).sum(0).mean()
            network.zero_grad()
            loss.backward()
            decay = 1 - step / step_count
            adam.step(config.adam_learning_rate * decay)
            muon.step(config.muon_learning_rate * decay)
    return network.export_weights()


def _create_optimizers(network: TorchLstm, weight_decay: float) -> tuple[Muon, AdamW]:
    """Return Muon for the hidden layers' matrices, and AdamW for the other parameters."""
    matrices, other_parameters = list[Tensor](), list[Tensor]()
    for name, parameter in network.named_parameters():
        is_hidden_matrix = parameter.ndim > 1 and "output" not in name
        (matrices if is_hidden_matrix else other_parameters).append(parameter)
    return Muon(matrices, weight_decay), AdamW(other_parameters, weight_decay)


def _sample_augmented_batch(
    sampler: WindowSampler,
    scaler: KinematicScaler | None,
    config: LearnedConfig,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Return (windows, steps, ...) inputs, and the targets and remaining ticks of `WindowBatch`."""
    batch = sampler.sample_batch(rng)
    arrays, speeds = batch.features, batch.speeds
    if scaler:
        arms = augment_arms(arrays[0], speeds, scaler, config.augmentation, rng)
        scalars = augment_scalars(
            arrays[1], speeds, scaler, sampler.signal_count, config.augmentation, rng
        )
        drop_inputs(arms, scalars, config.augmentation, rng)
        inputs = scaler.transform(arms, scalars)
    elif arrays[0].ndim == 3:
        inputs = augment_embeddings(arrays[0], config.augmentation, rng)
    else:
        grids = torch.from_numpy(arrays[0]).float().numpy()  # NumPy converts float16 slowly.
        inputs = augment_grids(grids, config.augmentation, rng)
    return inputs, batch.targets, batch.remaining_ticks


def _encode_one_hot(labels: Tensor, class_weights: Tensor) -> Tensor:
    """Return weighted (classes, windows, steps, heads) targets, zero where a label is unknown.

    With the classes first, the softmax runs along long rows, which is several times faster.
    """
    classes = torch.arange(len(class_weights), device=labels.device).view(-1, 1, 1, 1)
    return (labels[None] == classes) * class_weights.view(-1, 1, 1, 1)


def _encode_outcomes(remaining_ticks: Tensor, horizons: Tensor) -> Tensor:
    """Return (2, windows, steps, horizons): the class lasts beyond, or ends within. NaN is neither."""
    remaining_ticks = remaining_ticks[..., None]
    return torch.stack([remaining_ticks > horizons, remaining_ticks <= horizons]).float()


def _apply_mixup(weights: Tensor, values: Tensor, axis: int) -> Tensor:
    """Interpolate each window, along `axis`, with the previous one (Zhang et al. 2018)."""
    weights = weights.view(-1, *[1] * (values.ndim - axis - 1))
    return torch.lerp(values, values.roll(1, axis), weights)


def _compute_generalized_cross_entropy(logits: Tensor, targets: Tensor, q: float) -> Tensor:
    """Return (heads,) losses up to a constant (Zhang and Sabuncu 2018). q → 0 is cross-entropy."""
    log_probabilities = logits.permute(3, 0, 1, 2).contiguous().log_softmax(0)
    powers = (q * log_probabilities).exp()
    return (powers * targets).sum(0).mean((0, 1)) / -q
