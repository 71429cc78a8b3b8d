"""The LSTM in PyTorch, for training, and the export of its weights to `lstm_numpy.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from surgical_task_ros.compute.runtime import jit_compile
from surgical_task_ros.core.samples import Array
from surgical_task_ros.models.learned.config import CONVOLUTIONS, HINDSIGHT_HEAD, LearnedConfig
from surgical_task_ros.models.learned.lstm_numpy import BACKWARD, FORWARD

_POOLED_SIZE = (1, 2)  # The left and the right half of the image.


def _create_lstm(input_size: int, width: int) -> nn.LSTM:
    lstm = nn.LSTM(input_size, width, batch_first=True)
    lstm.get_parameter("bias_ih_l0").data[width : 2 * width] += 1  # The forget gate starts open.
    return lstm


class TorchLstm(nn.Module):
    """Takes (windows, steps, n) vectors or (windows, steps, rows, columns, channels) grids.

    The heads are only for training: a model uses the states that feed them.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        class_count: int,
        head_count: int,
        config: LearnedConfig,
        generator: torch.Generator,
        horizon_count: int = 0,
    ) -> None:
        super().__init__()
        self._class_count, self._dropout, self._generator = class_count, config.dropout, generator
        self.convolutions = nn.ModuleList()
        feature_count, width = input_shape[-1], config.kinematic_width
        if len(input_shape) > 1:
            for layer, (size, stride) in enumerate(CONVOLUTIONS):
                channel_count = config.channel_count * 2**layer
                self.convolutions.append(nn.Conv2d(feature_count, channel_count, size, stride))
                feature_count = channel_count
            feature_count, width = 2 * feature_count, config.video_width  # For two image halves.
        self.input = nn.Linear(feature_count, width)
        self.lstm = _create_lstm(width, width)
        self.backward_lstm = _create_lstm(width, config.backward_width)
        self.output = nn.Linear(width, head_count * class_count)
        self.backward_output = nn.Linear(config.backward_width, class_count)
        self.horizon_output = nn.Linear(width, horizon_count) if horizon_count else None

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (windows, steps, heads, classes) logits, and any (windows, steps, horizons) ones."""
        past, future = self.compute_states(inputs)
        forward_logits = self.output(past := self._apply_dropout(past))
        backward_logits = self.backward_output(self._apply_dropout(future))
        heads = list(forward_logits.split(self._class_count, -1))
        heads[HINDSIGHT_HEAD] = heads[HINDSIGHT_HEAD] + backward_logits
        return torch.stack(heads, 2), self.horizon_output(past) if self.horizon_output else None

    def compute_states(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (windows, steps, width) states of the forward and the backward LSTM."""
        features = self._extract_image_features(inputs) if self.convolutions else inputs
        features = self._apply_dropout(self.input(features).relu())
        return self.lstm(features)[0], self.backward_lstm(features.flip(1))[0].flip(1)

    def export_weights(self) -> dict[str, Array]:
        """Return the weights of one member of an `LstmEnsemble`."""
        arrays = {name: value.detach().cpu().numpy() for name, value in self.named_parameters()}
        weights = {}
        for direction in (FORWARD, BACKWARD):
            lstm = f"{direction}lstm"
            recurrent_weight = arrays[f"{lstm}.weight_hh_l0"].T
            bias = arrays[f"{lstm}.bias_ih_l0"] + arrays[f"{lstm}.bias_hh_l0"]
            # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves all gates. The third is a tanh.
            scales = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), len(recurrent_weight))
            weights[f"{direction}gates"] = arrays[f"{lstm}.weight_ih_l0"].T * scales
            weights[f"{direction}gates_bias"] = bias[None] * scales
            weights[f"{direction}memory"] = recurrent_weight * scales
        weights["input"] = arrays["input.weight"].T
        weights["input_bias"] = arrays["input.bias"][None]
        for layer in range(len(self.convolutions)):
            kernel = arrays[f"convolutions.{layer}.weight"]
            weights[f"conv{layer}"] = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
            weights[f"conv{layer}_bias"] = arrays[f"convolutions.{layer}.bias"][None]
        return weights

    def _extract_image_features(self, grids: Tensor) -> Tensor:
        first, second = self.convolutions
        assert isinstance(second, nn.Conv2d)
        maps = first(grids.flatten(0, 1).permute(0, 3, 1, 2)).relu_()
        pooled = apply_pooled_convolution(second, maps).relu()
        return pooled.permute(0, 2, 3, 1).reshape(*grids.shape[:2], -1)

    def _apply_dropout(self, values: Tensor) -> Tensor:
        """Use one mask for all steps, since an LSTM would average out a mask for each step."""
        if not self.training:
            return values
        noise = torch.rand(len(values), 1, values.shape[2], generator=self._generator)
        return values * ((noise > self._dropout) / (1 - self._dropout)).to(values.device)


def apply_pooled_convolution(convolution: nn.Conv2d, maps: Tensor) -> Tensor:
    """Return the (images, channels, 1, 2) maxima of an unpadded convolution with a stride of 1."""
    if maps.is_cpu:
        apply: Callable[..., Tensor] = _SparsePooledConvolution.apply
        return apply(maps, convolution.weight, convolution.bias)
    return nn.functional.adaptive_max_pool2d(convolution(maps), _POOLED_SIZE)


class _SparsePooledConvolution(torch.autograd.Function):
    """Backpropagates only through the 2 of 15 positions that the max-pooling selects.

    With autograd's dense gradient, a video network's training step takes 9 % more CPU time (143
    instead of 131 ms), and those steps are most of a default training.
    """

    @staticmethod
    def forward(context: Any, maps: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        responses = nn.functional.conv2d(maps, kernel, bias)
        maxima, indices = nn.functional.adaptive_max_pool2d_with_indices(responses, _POOLED_SIZE)
        context.save_for_backward(maps, kernel, indices)
        return maxima

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps, kernel, indices, upstream = (
            tensor.detach().permute(0, 2, 3, 1).contiguous().numpy()
            for tensor in (*context.saved_tensors, output_gradient)
        )
        maps_gradient, kernel_gradient = (
            torch.from_numpy(gradient).permute(0, 3, 1, 2)
            for gradient in _compute_gradients(maps, kernel, indices[:, 0], upstream[:, 0])
        )
        return maps_gradient, kernel_gradient, output_gradient.sum((0, 2, 3))


@jit_compile
def _compute_gradients(
    maps: Array, kernel: Array, indices: Array, upstream: Array
) -> tuple[Array, Array]:
    """Return the gradients of `maps` and `kernel`, with channels last.

    `indices` and `upstream` are (images, halves, channels).
    """
    _, height, width, depth = maps.shape
    size = kernel.shape[1]
    maps_gradient = np.zeros(maps.size, maps.dtype)
    kernel_gradient = np.zeros(kernel.size, kernel.dtype)
    values, weights = maps.reshape(-1), kernel.reshape(-1)
    for index, gradient in np.ndenumerate(upstream):
        image, _, channel = index
        row, column = divmod(indices[index], width - size + 1)
        for kernel_row in range(size if gradient else 0):
            # Unsigned indices need no wraparound check, which lets the innermost loop use SIMD.
            map_offset = np.uint64(((image * height + row + kernel_row) * width + column) * depth)
            kernel_offset = np.uint64((channel * size + kernel_row) * size * depth)
            for i in range(np.uint64(size * depth)):
                kernel_gradient[kernel_offset + i] += gradient * values[map_offset + i]
                maps_gradient[map_offset + i] += gradient * weights[kernel_offset + i]
    return maps_gradient.reshape(maps.shape), kernel_gradient.reshape(kernel.shape)
