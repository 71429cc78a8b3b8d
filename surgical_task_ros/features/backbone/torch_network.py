"""A `transformers` or timm backbone in PyTorch, which runs it on a GPU and exports it to ONNX."""

import json
import logging
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.backbone.hub import disable_hub_requests, resolve_backbone_directory
from surgical_task_ros.features.backbone.onnx_network import serialize_graph
from surgical_task_ros.features.backbone.preprocessing import Preprocessing
from surgical_task_ros.features.backbone.sources import (
    CONFIG_FILE,
    PREPROCESSOR_CONFIG,
    REDUCTION_ERROR,
    WEIGHTS_FILE,
    Reduction,
    parse_checkpoint,
    read_preprocessor_config,
    split_reduction,
)
from surgical_task_ros.storage.filesystem import open_utf8_alias

_TIMM_HEAD_PREFIXES = ("head.", "fc_norm.", "attn_pool.")  # Layers after `forward_features`.


class _TransformersModule(torch.nn.Module):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with disable_hub_requests(), open_utf8_alias(directory) as alias:
            self.model: Any = transformers.AutoModel.from_pretrained(
                alias, use_safetensors=True, trust_remote_code=False, local_files_only=True
            )
        self.preprocessor_config = read_preprocessor_config(directory)

    @property
    def vision_model(self) -> Any:
        return getattr(self.model, "vision_model", self.model)  # CLIP also has a text model.

    @property
    def training_size(self) -> tuple[int, int]:
        return (self.vision_model.config.image_size,) * 2

    def apply_reduction(self, reduction: Reduction) -> None:
        """Change the network together with the configurations that `save` writes."""
        config = self.vision_model.config
        block_lists = [
            module
            for module in self.vision_model.modules()
            if isinstance(module, torch.nn.ModuleList)
            and len(module) == getattr(config, "num_hidden_layers", 0)
        ]
        if len(block_lists) != 1:
            raise ValueError(REDUCTION_ERROR)
        if count := reduction.block_count:
            if count > config.num_hidden_layers:
                raise ValueError(f"it has only {config.num_hidden_layers} blocks")
            del block_lists[0][count:]
            config.num_hidden_layers = count
            if hasattr(config, "stage_names"):  # Its declared outputs must still exist.
                config.stage_names = config.stage_names[: count + 1]
                config.out_indices = [count]
        if reduction.size:
            self.preprocessor_config |= {"size": reduction.size, "do_center_crop": False}

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.vision_model(pixel_values=pixels).last_hidden_state

    def save(self, directory: Path) -> None:
        self.model.save_pretrained(directory)


class _TimmModule(torch.nn.Module):
    """`config` has the keys of timm's `config.json`, of which only `architecture` is required."""

    def __init__(self, config: dict[str, Any], weights_path: Path) -> None:
        super().__init__()
        import timm

        if not timm.is_model(config["architecture"]):  # A name could also select a remote source.
            raise ValueError(f"timm has no architecture {config['architecture']!r}")
        preprocessor_config = read_preprocessor_config(weights_path.parent)
        declared = timm.get_pretrained_cfg(config["architecture"])
        data = (declared.to_dict() if declared else {}) | config.get("pretrained_cfg", config)
        _, height, width = data.get("input_size", (3, 224, 224))
        self.preprocessor_config = {
            "size": {"width": width, "height": height},
            **{f"image_{key}": list(data[key]) for key in ("mean", "std") if key in data},
        } | preprocessor_config
        self.training_size = Preprocessing.from_config(self.preprocessor_config).size
        arguments = config.get("model_args", {}) | {"num_classes": 0}
        if data.get("fixed_input_size"):
            arguments["img_size"] = self.training_size[::-1]
        self._config = {"architecture": config["architecture"], "model_args": arguments}
        self.model: Any = timm.create_model(config["architecture"], pretrained=False, **arguments)
        weights = timm.models.load_state_dict(str(weights_path), weights_only=True)
        missing_keys = self.model.load_state_dict(weights, strict=False).missing_keys
        if missing := [key for key in missing_keys if not key.startswith(_TIMM_HEAD_PREFIXES)]:
            raise ValueError(f"the checkpoint has no {missing[0]}; is the architecture right?")

    def forward(self, pixels: torch.Tensor) -> Any:
        """Return tokens or a channels-first map, as `transformers` does."""
        features = self.model.forward_features(pixels)
        if features.ndim == 4 and getattr(self.model, "output_fmt", "") == "NHWC":
            return features.permute(0, 3, 1, 2)
        if features.ndim == 3 and not getattr(self.model, "has_class_token", True):
            return features[:, self.model.num_prefix_tokens :]  # Register tokens.
        return features

    def save(self, directory: Path) -> None:
        from safetensors.torch import save_model

        save_model(self.model, str(directory / WEIGHTS_FILE))
        (directory / CONFIG_FILE).write_text(json.dumps(self._config))


def _load_module(source: str) -> _TransformersModule | _TimmModule:
    if checkpoint := parse_checkpoint(source):
        return _TimmModule({"architecture": checkpoint.architecture}, checkpoint.path)
    directory = resolve_backbone_directory(source)
    config = json.loads((directory / CONFIG_FILE).read_bytes())
    if "architecture" in config:
        return _TimmModule(config, directory / WEIGHTS_FILE)
    return _TransformersModule(directory)


class TorchNetwork:
    """With `half_precision`, matrix products are in float16, and normalization in float32."""

    def __init__(self, source: str, device: str, *, half_precision: bool = False) -> None:
        self._device, self._half_precision = torch.device(device), half_precision
        self._module, (_, reduction) = _load_module(source), split_reduction(source)
        if reduction != Reduction():
            if not isinstance(self._module, _TransformersModule):
                raise ValueError(REDUCTION_ERROR)
            self._module.apply_reduction(reduction)
        if not all(weights.isfinite().all() for weights in self._module.state_dict().values()):
            raise ValueError("its weights contain NaN or infinite values")
        self._module.float().eval().to(self._device)
        self.preprocessing = Preprocessing.from_config(self._module.preprocessor_config)
        try:
            self(self.preprocessing.create_example())
        except ValueError:  # The network may accept only its training resolution.
            if reduction.size:
                raise
            self.preprocessing = replace(self.preprocessing, size=self._module.training_size)
            self(self.preprocessing.create_example())

    def __call__(self, pixels: Array) -> Array:
        """Return the last hidden states of (images, 3, height, width) `pixels`."""
        autocast = torch.autocast(self._device.type, torch.float16, enabled=self._half_precision)
        with torch.inference_mode(), autocast:
            states = self._module(torch.from_numpy(pixels).to(self._device))
        return np.asarray(states.float().cpu().numpy())

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        with open_utf8_alias(directory) as alias:
            self._module.save(Path(alias))
        if config := self._module.preprocessor_config:
            (directory / PREPROCESSOR_CONFIG).write_text(json.dumps(config))

    def export_quantized_graph(self) -> bytes:
        """Return the ONNX graph. Weights use a 7-bit range, since 8 bits overflow on older CPUs."""
        from onnxruntime.quantization import quantize_dynamic

        example = torch.from_numpy(self.preprocessing.create_example())
        with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            path = Path(temporary_directory, "network.onnx")
            torch.onnx.export(self._module, (example,), path, input_names=["pixels"], dynamo=False)
            # The quantizer logs to the root logger, which would add a handler that repeats warnings.
            logging.root.addHandler(null_handler := logging.NullHandler())
            try:
                quantize_dynamic(path, path, ["MatMul"], per_channel=True, reduce_range=True)
            finally:
                logging.root.removeHandler(null_handler)
            return serialize_graph(path, self.preprocessing)
