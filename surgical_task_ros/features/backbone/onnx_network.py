"""A backbone in ONNX Runtime, which runs it on a CPU without PyTorch."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from surgical_task_ros.core.samples import Array
from surgical_task_ros.features.backbone.preprocessing import Preprocessing
from surgical_task_ros.features.backbone.sources import read_preprocessor_config
from surgical_task_ros.storage.schema import declare_schema, from_state_dict, to_state_dict

_PREPROCESSING_KEY = "preprocessing"  # Of the graph's metadata.
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
declare_schema(Preprocessing, size="size", scale="scale", mean="mean", std="std")


class OnnxNetwork:
    """Runs a graph of `serialize_graph` on the calling thread. Several threads may call it at once."""

    def __init__(self, graph: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        metadata = self._session.get_modelmeta().custom_metadata_map[_PREPROCESSING_KEY]
        self.preprocessing = from_state_dict(json.loads(metadata), Preprocessing)
        self._input = self._session.get_inputs()[0]
        if self._input.type not in _INPUT_TYPES:
            raise ValueError(f"its input is a {self._input.type}, not a floating-point image")

    def __call__(self, pixels: Array) -> Array:
        """Return the largest output, which is the hidden state, for (1, 3, height, width) `pixels`."""
        if _is_channels_last(self._input.shape):
            pixels = pixels.transpose(0, 2, 3, 1)
        inputs = {self._input.name: np.ascontiguousarray(pixels, _INPUT_TYPES[self._input.type])}
        states = max(self._session.run(None, inputs), key=np.size).astype(np.float32, copy=False)
        is_transposed = states.ndim == 4 and _is_channels_last(self._input.shape)
        return np.asarray(states.transpose(0, 3, 1, 2) if is_transposed else states)


def serialize_graph(path: Path, preprocessing: Preprocessing | None = None) -> bytes:
    """Return an ONNX file as one buffer, with its external weights and its preprocessing.

    The default `preprocessing` is the graph's own, or else that of the adjacent
    `preprocessor_config.json`, at the input size that the graph declares.
    """
    import onnx

    model = onnx.load(path)
    constants = {initializer.name for initializer in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    shapes = [[axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in inputs]
    if [len(shape) for shape in shapes] != [4]:
        raise ValueError("it must have one input, a batch of images")
    if _PREPROCESSING_KEY not in {entry.key for entry in model.metadata_props}:
        preprocessing = preprocessing or Preprocessing.from_config(
            read_preprocessor_config(path.parent)
        )
        height, width = shapes[0][1:3] if _is_channels_last(shapes[0]) else shapes[0][2:]
        if height > 0 and width > 0:  # Otherwise the size is dynamic.
            preprocessing = replace(preprocessing, size=(width, height))
        metadata = json.dumps(to_state_dict(preprocessing))
        model.metadata_props.add(key=_PREPROCESSING_KEY, value=metadata)
    return bytes(model.SerializeToString())


def _is_channels_last(shape: list[int]) -> bool:
    return shape[3] == 3
