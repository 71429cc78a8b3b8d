"""Pretrained image backbones."""

import os

# ONNX Runtime and the model hub's client read these when they are imported. Only this package
# imports them, directly or through transformers, so this runs first in every process and worker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
