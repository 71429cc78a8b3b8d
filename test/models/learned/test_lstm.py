"""The network and its training, against PyTorch and against formulas."""

from itertools import product

import numpy as np
import pytest

from surgical_task_ros.models.learned.augmentation import augment_grids
from surgical_task_ros.models.learned.config import AugmentationConfig, LearnedConfig
from surgical_task_ros.models.learned.lstm_numpy import BACKWARD, FORWARD, LstmEnsemble

rng = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(9,), (12, 16, 3)])
def test_numpy_lstm_matches_pytorch_lstm(shape):
    import torch

    from surgical_task_ros.models.learned.lstm_torch import TorchLstm

    networks = [TorchLstm(shape, 5, 3, LearnedConfig(), torch.Generator()).eval() for _ in range(2)]
    inputs = rng.normal(size=(12, *shape)).astype(np.float32)
    members = [network.export_weights() for network in networks]
    weights = {name: np.stack([member[name] for member in members]) for name in members[0]}
    ensemble = LstmEnsemble(weights, 3)
    lstm, activations = ensemble.create_lstm(FORWARD), ensemble.apply_input_layer(inputs)
    past = np.concatenate([lstm.update(batch) for batch in np.split(activations, [5], 1)], axis=1)
    future = ensemble.create_lstm(BACKWARD).update(activations[:, ::-1])[:, ::-1]
    for (member, network), offset in product(enumerate(networks), range(3)):
        states = network.compute_states(torch.from_numpy(inputs[None, offset::3]))
        for actual, expected in zip((past, future), states, strict=True):
            np.testing.assert_allclose(actual[member, offset::3], expected[0].detach(), atol=1e-5)


def test_sparse_gradient_matches_autograd():
    import torch

    from surgical_task_ros.models.learned.lstm_torch import apply_pooled_convolution

    layer, maps = torch.nn.Conv2d(6, 4, 3), torch.randn(9, 6, 5, 7, requires_grad=True)
    reference = torch.nn.functional.adaptive_max_pool2d(layer(maps), (1, 2))
    actual, expected = (
        torch.autograd.grad(output.relu().square().sum(), [maps, *layer.parameters()])
        for output in (apply_pooled_convolution(layer, maps), reference)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_adamw_matches_the_pytorch_class():
    import torch

    from surgical_task_ros.models.learned.optimizers import AdamW

    actual, expected = (torch.arange(4.0, requires_grad=True) for _ in range(2))
    optimizer = AdamW([actual], 0.1)
    reference = torch.optim.AdamW([expected], 0.2, weight_decay=0.1)
    for gradient in torch.randn(5, 4):
        actual.grad = expected.grad = gradient
        optimizer.step(0.2)
        reference.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_update_has_singular_values_near_one(shape):
    import torch

    from surgical_task_ros.models.learned.optimizers import Muon

    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    matrix = torch.zeros(shape)
    matrix.grad = torch.from_numpy(left * np.geomspace(1, 0.05, 8) @ right).float()
    Muon([matrix], 0).step(min(1, shape[1] / shape[0]) ** 0.5)
    np.testing.assert_allclose(-left.T @ matrix.numpy() @ right.T, np.eye(8), atol=0.35)


def test_grid_augmentation_applies_one_transform_to_each_tick_of_a_window():
    grid = rng.normal(size=(12, 16, 4))
    grids = np.tile(np.multiply.outer([1, 0, -2], grid), (5, 1, 1, 1, 1)).astype(np.float32)
    augmented = augment_grids(grids, AugmentationConfig(), rng)
    assert not augmented[:, 1].any() and not np.allclose(augmented[0], augmented[1], atol=0.1)
    np.testing.assert_allclose(augmented[:, 2], -2 * augmented[:, 0], atol=1e-3)
    unchanged = augment_grids(grids, AugmentationConfig(0, 0, 0, 0, 0, 0), rng)
    np.testing.assert_allclose(unchanged, grids, atol=1e-5)


@pytest.mark.parametrize("tick_count", [5, 4199, 6001])
def test_windows_of_a_long_sequence_give_the_states_of_one_pass(tick_count):
    shapes = {"gates": (2, 4, 16), "gates_bias": (2, 1, 16), "memory": (2, 4, 16)}
    weights = {name: np.float32(rng.normal(0, 0.3, shape)) for name, shape in shapes.items()}
    ensemble = LstmEnsemble(weights, 3)
    activations = rng.random((2, tick_count, 4), np.float32)
    expected = ensemble.create_lstm(FORWARD).update(activations)
    np.testing.assert_allclose(ensemble.run_lstm(FORWARD, activations), expected, atol=1e-5)
