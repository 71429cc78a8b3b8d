"""The stacked convolutional autoencoder in PyTorch (Zhao 2018, section II-A, Table I), for training."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surgical_task_ros.compute.torch_setup import use_seed
from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.autoencoder import IMAGE_SIZE, LEAKY_RELU_SLOPE, POOL_SIZE

_LEVEL_SHAPES = [(IMAGE_SIZE[1] // POOL_SIZE**i, IMAGE_SIZE[0] // POOL_SIZE**i) for i in range(3)]
# (skipped levels, steps, batch size, learning rate). Most steps use downsampled images, which cost
# 1/16 or less; the last stage trains the full network.
_TRAINING_STAGES = ((2, 700, 16, 0.01), (1, 240, 4, 0.003), (0, 300, 1, 0.001))
# The prefix of each attribute's stored weights, as in "down.0.weight". These must never change.
_STORED_PREFIXES = {
    "encoder_layers": "down",
    "encoder_projection": "squeeze",
    "decoder_projection": "expand",
    "decoder_layers": "up",
}


class Autoencoder(nn.Module):
    """Encodes (batch, 3, 480, 640) BGR images in [-0.5, 0.5] as (batch, 1, 7, 10), and decodes them."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder_layers = _create_convolutions((3, 16), (16, 8), (8, 4))
        self.encoder_projection, self.decoder_projection = nn.Conv2d(4, 1, 1), nn.Conv2d(1, 4, 1)
        self.decoder_layers = _create_convolutions((16, 3), (8, 16), (4, 8))

    def encode(self, x: Tensor, skipped_levels: int = 0) -> Tensor:
        """Return the latent code. `x` must already be downsampled for `skipped_levels` levels."""
        for level, layer in enumerate(self.encoder_layers):
            if level < skipped_levels:
                x = _apply_pointwise(layer, x)
            else:
                x = functional.max_pool2d(layer(x), POOL_SIZE)
            x = functional.leaky_relu(x, LEAKY_RELU_SLOPE)
        code: Tensor = self.encoder_projection(x)
        return code

    def forward(self, x: Tensor, skipped_levels: int = 0) -> Tensor:
        x = self.decoder_projection(self.encode(x, skipped_levels))
        for level, layer in reversed(list(enumerate(self.decoder_layers))):
            x = functional.leaky_relu(x, LEAKY_RELU_SLOPE)
            if level < skipped_levels:
                x = _apply_pointwise(layer, x)
            else:
                x = layer(functional.interpolate(x, _LEVEL_SHAPES[level], mode="bilinear"))
        return x

    def export_weights(self) -> dict[str, Array]:
        """Return the parameters as arrays, by stored key."""
        return {
            _get_stored_key(name): np.ascontiguousarray(value.cpu().numpy())
            for name, value in self.state_dict().items()
        }

    @classmethod
    def from_weights(cls, weights: dict[str, Array]) -> "Autoencoder":
        network = cls()
        network.load_state_dict(
            {
                name: torch.from_numpy(weights[_get_stored_key(name)])
                for name in network.state_dict()
            }
        )
        return network.eval()


def _get_stored_key(parameter_name: str) -> str:
    attribute, _, suffix = parameter_name.partition(".")
    return f"{_STORED_PREFIXES[attribute]}.{suffix}"


def _create_convolutions(*channel_counts: tuple[int, int]) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(*counts, 3, padding=1) for counts in channel_counts)


def _apply_pointwise(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply a 3×3 convolution as 1×1, which is exact for an image that is locally constant."""
    assert isinstance(layer, nn.Conv2d)
    return functional.conv2d(x, layer.weight.sum((2, 3), keepdim=True), layer.bias)


def to_tensor(images: Sequence[Array]) -> Tensor:
    """Return uint8 BGR images as (images, 3, height, width), scaled to [-0.5, 0.5]."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255 - 0.5


def train_autoencoder(
    small_images: Sequence[Array],
    large_images: Sequence[Array],
    *,
    seed: int,
    device: str,
    progress: Callable[[float], None],
) -> dict[str, Array]:
    """Return weights fitted by Adam on the mean squared error, to 160×120 and 640×480 images."""
    with use_seed(seed):
        network = Autoencoder().to(device).to(memory_format=torch.channels_last)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        pyramid = [to_tensor(large_images), to_tensor(small_images)]
        pyramid.append(functional.avg_pool2d(pyramid[-1], POOL_SIZE))
        for stage_index, stage in enumerate(_TRAINING_STAGES):
            skipped_levels, step_count, batch_size, learning_rate = stage
            images = pyramid[skipped_levels].to(device)
            for step in range(step_count):
                optimizer.param_groups[0]["lr"] = learning_rate * min(
                    1, 2 * (1 - step / step_count)
                )
                batch = images[torch.randint(len(images), (batch_size,))]
                batch = batch.contiguous(memory_format=torch.channels_last)
                optimizer.zero_grad()
                functional.mse_loss(network(batch, skipped_levels), batch).backward()
                optimizer.step()
                progress((stage_index + (step + 1) / step_count) / len(_TRAINING_STAGES))
    weights: dict[str, Array] = network.export_weights()
    return weights
