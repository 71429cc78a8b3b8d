"""LSTM inference in NumPy. `lstm_torch.py` has the equivalent network for training.

An ensemble's members run together, along the first axis of every weight and activation.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.table import apply_in_batches
from surgical_task_ros.models.learned.config import CONVOLUTIONS

FORWARD, BACKWARD = "", "backward_"  # The prefixes of each direction's weight names.
WARM_UP_TICKS = 600  # Much longer than a training window, so that a state has no more memory.
_MIN_HOP_TICKS = 1800


@dataclass(frozen=True)
class LstmEnsemble:
    weights: Mapping[str, Array]
    stride: int

    def create_lstm(self, direction: str, stream_count: int = 1) -> "InterleavedLstm":
        """Return an LSTM for `stream_count` independent streams, whose ticks alternate."""
        input_weight, bias, recurrent_weight = (
            self.weights[direction + name] for name in ("gates", "gates_bias", "memory")
        )
        return InterleavedLstm(input_weight, bias, recurrent_weight, self.stride * stream_count)

    def run_lstm(self, direction: str, activations: Array) -> Array:
        """Return the hidden states of a whole sequence. Both arrays are (members, ticks, width).

        The overlapping windows of a long sequence run side by side, which takes far fewer steps.
        """
        member_count, tick_count, width = activations.shape
        window_count = max(1, (tick_count - WARM_UP_TICKS) // _MIN_HOP_TICKS)
        hop = -((WARM_UP_TICKS - tick_count) // window_count)
        ticks = np.arange(hop + WARM_UP_TICKS)[:, None] + hop * np.arange(window_count)
        lstm = self.create_lstm(direction, window_count)

        def update(indices: Array) -> Array:
            return lstm.update(
                activations.take(indices, 1, mode="clip").reshape(member_count, -1, width)
            )

        windows = apply_in_batches(update, ticks, axis=1).reshape(member_count, *ticks.shape, -1)
        parts = [windows[:, WARM_UP_TICKS:, index] for index in range(window_count)]
        return np.concatenate([windows[:, :WARM_UP_TICKS, 0], *parts], axis=1)[:, :tick_count]

    def apply_input_layer(self, inputs: Array) -> Array:
        """Return the (members, ticks, width) activations of (ticks, ...) inputs."""
        features = np.ascontiguousarray(inputs, np.float32)[None]
        if "conv0" in self.weights:
            features = self._extract_image_features(features)
        weight, bias = self.weights["input"], self.weights["input_bias"]
        return np.asarray(np.maximum(features @ weight + bias, 0))

    def _extract_image_features(self, grids: Array) -> Array:
        """Return the convolutions' responses, max-pooled over the left and the right half."""
        for layer, (size, stride) in enumerate(CONVOLUTIONS):
            weight, bias = self.weights[f"conv{layer}"], self.weights[f"conv{layer}_bias"]
            grids = _apply_convolution(grids, weight, bias, size, stride)
        columns = grids.max(2)
        half_width = (columns.shape[2] + 1) // 2
        left, right = columns[:, :, :half_width], columns[:, :, -half_width:]
        return np.concatenate([left.max(2), right.max(2)], axis=-1)


class InterleavedLstm:
    """An LSTM trained on every `stride`th tick, run as `stride` states in round-robin order.

    That divides the cost of training by `stride`, and multiplies the temporal context by it.
    """

    def __init__(
        self, input_weight: Array, bias: Array, recurrent_weight: Array, stride: int
    ) -> None:
        member_count, self._width, _ = recurrent_weight.shape
        self._input_weight, self._bias = input_weight, bias
        self._recurrent_weight, self._stride = recurrent_weight, stride
        # Queues along axis 1, with the state for the next tick first.
        self._hidden: Array = np.zeros((member_count, stride, self._width), np.float32)
        self._cell: Array = np.zeros_like(self._hidden)

    def update(self, activations: Array) -> Array:
        """Return the hidden states of the next ticks. Both arrays are (members, ticks, width)."""
        gate_inputs = activations @ self._input_weight + self._bias
        starts = range(0, gate_inputs.shape[1], self._stride)
        steps = [self._step(gate_inputs[:, start : start + self._stride]) for start in starts]
        return np.concatenate(steps, axis=1)

    def _step(self, gate_inputs: Array) -> Array:
        """Advance one state for each tick, and move those states to the back of the queue."""
        count, width = gate_inputs.shape[1], self._width
        tanh = np.tanh(gate_inputs + self._hidden[:, :count] @ self._recurrent_weight)
        sigmoid = 0.5 + 0.5 * tanh  # The exported weights of these gates are halved.
        input_gate = sigmoid[..., :width]
        forget_gate = sigmoid[..., width : 2 * width]
        candidate = tanh[..., 2 * width : 3 * width]
        output_gate = sigmoid[..., 3 * width :]
        cell = forget_gate * self._cell[:, :count] + input_gate * candidate
        hidden = output_gate * np.tanh(cell)
        if count == self._stride:
            self._cell, self._hidden = cell, hidden
        else:
            self._cell = np.concatenate([self._cell[:, count:], cell], axis=1)
            self._hidden = np.concatenate([self._hidden[:, count:], hidden], axis=1)
        return np.asarray(hidden)


def _apply_convolution(grids: Array, weight: Array, bias: Array, size: int, stride: int) -> Array:
    """Convolve (members, ticks, rows, columns, channels) without padding, and apply a ReLU."""
    patches = _get_patches(grids, size, stride)
    member_count, tick_count, row_count, column_count = patches.shape[:4]
    patches = patches.reshape(member_count, tick_count, row_count * column_count, -1)
    activations = np.maximum(patches @ weight[:, None] + bias[:, None], 0)
    return np.asarray(activations.reshape(len(weight), tick_count, row_count, column_count, -1))


def _get_patches(grids: Array, size: int, stride: int) -> Array:
    """Return a view (members, ticks, rows, columns, size, size × channels).

    NumPy's `sliding_window_view` is too slow to call on every tick.
    """
    member_count, tick_count, row_count, column_count, channel_count = grids.shape
    per_member, per_tick, per_row, per_column, per_channel = grids.strides
    output_size = (row_count - size) // stride + 1, (column_count - size) // stride + 1
    shape = (member_count, tick_count, *output_size, size, size * channel_count)
    strides = (per_member, per_tick, per_row * stride, per_column * stride, per_row, per_channel)
    return np.ndarray(shape, grids.dtype, grids, 0, strides)
