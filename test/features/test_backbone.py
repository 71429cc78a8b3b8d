"""Small untrained backbones of several architectures, compared with the transformers forward pass."""

import json
import subprocess
import sys
import threading

import cv2
import huggingface_hub
import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from support.helpers import STORED

from surgical_task_ros import api
from surgical_task_ros.core.errors import InputError
from surgical_task_ros.features.backbone.loading import (
    get_backbone_version,
    load_backbone,
    save_backbone,
)
from surgical_task_ros.features.backbone.pooling import cluster_patches, pool_tokens, split_tokens
from surgical_task_ros.features.backbone.preprocessing import Preprocessing
from surgical_task_ros.features.backbone.runner import BackboneRunner
from surgical_task_ros.features.backbone.sources import use_backbone
from surgical_task_ros.features.backbone.torch_network import TorchNetwork
from surgical_task_ros.features.config import BACKBONE, FeatureConfig
from surgical_task_ros.io.annotations.table import read_labels

SMALL_CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION_CONFIG = SMALL_CONFIG | {"image_size": 384, "patch_size": 64}
FIXED_SIZE_MODELS = {
    "vit": lambda: transformers.ViTModel(transformers.ViTConfig(**VISION_CONFIG)),
    "half": lambda: transformers.ViTModel(transformers.ViTConfig(**VISION_CONFIG)).half(),
    "clip": lambda: transformers.CLIPModel(
        transformers.CLIPConfig(text_config=SMALL_CONFIG, vision_config=VISION_CONFIG)
    ),
}
VARIABLE_SIZE_MODELS = {
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**SMALL_CONFIG)),
    "resnet": lambda: transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1])
    ),
}

MODELS_WITHOUT_CLASS_TOKEN = {
    "swin": lambda: transformers.SwinModel(
        transformers.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 1], patch_size=16)
    ),
    "siglip": lambda: transformers.SiglipVisionModel(
        transformers.SiglipVisionConfig(**SMALL_CONFIG, image_size=224, patch_size=32)
    ),
}
IMAGE = cv2.resize(
    np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8), (320, 240)
)


def embed_image(source, image=IMAGE, *, quantized=True):
    """Return the global embedding, followed by the central one."""
    source = use_backbone(FeatureConfig(("video",)), str(source)).backbone
    runner = load_backbone(source, "cpu", quantized=quantized)
    future = runner.submit(image, lambda state: pool_tokens(state, runner.input_size, 0))
    return future.result()[BACKBONE].astype(float)


def to_pixels(size, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    rgb = cv2.resize(IMAGE, size, interpolation=cv2.INTER_AREA)[..., ::-1] / 255
    return torch.tensor((rgb - mean) / std).float().permute(2, 0, 1)[None]


def assert_global_embedding(features, expected):
    """Allow for 8-bit weights."""
    expected = expected.detach().numpy()
    assert np.linalg.norm(features[: len(expected)] - expected) < 0.08 * np.linalg.norm(expected)
    assert len(features) == 2 * len(expected)


@pytest.mark.parametrize("kind", FIXED_SIZE_MODELS)
def test_backbone_applies_and_saves_its_declared_preprocessing(tmp_path, kind):
    (model := FIXED_SIZE_MODELS[kind]()).save_pretrained(tmp_path / "a")
    preprocessor_config = {
        "size": {"height": 384, "width": 384},
        "image_mean": [0.1, 0.2, 0.3],
        "image_std": [0.5] * 3,
    }
    (tmp_path / "a/preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    save_backbone(str(tmp_path / "a"), tmp_path / "b")
    pixels = torch.tensor([1.8, -0.4, -0.6])[None, :, None, None].expand(1, 3, 384, 384)
    expected = getattr(model, "vision_model", model).float().eval()(pixels).last_hidden_state[0, 0]
    red = np.full((240, 320, 3), (0, 0, 255), np.uint8)
    for is_quantized, tolerance in ((False, 5e-3), (True, 0.1)):
        features = embed_image(tmp_path / "b", red, quantized=is_quantized)
        np.testing.assert_allclose(features[:16], expected.detach(), atol=tolerance)


@pytest.mark.parametrize("kind", VARIABLE_SIZE_MODELS)
def test_quantized_and_half_precision_networks_match_pytorch(tmp_path, kind):
    VARIABLE_SIZE_MODELS[kind]().save_pretrained(tmp_path)
    expected = embed_image(tmp_path, quantized=False)
    assert np.corrcoef(embed_image(tmp_path), expected)[0, 1] > 0.99
    state = TorchNetwork(str(tmp_path), "cpu", half_precision=True)(to_pixels((224, 224)).numpy())
    np.testing.assert_allclose(pool_tokens(state[0], (224, 224), 0)[BACKBONE], expected, atol=0.02)


def test_size_and_blocks_select_an_earlier_state_and_are_saved(tmp_path):
    config = transformers.Dinov2Config(**SMALL_CONFIG | {"num_hidden_layers": 3})
    (model := transformers.Dinov2Model(config).eval()).save_pretrained(tmp_path / "a")
    state = model(to_pixels((84, 84)), output_hidden_states=True).hidden_states[2]
    expected = model.layernorm(state)[0, 0].detach()
    save_backbone(source := f"{tmp_path / 'a'},size=84,blocks=2", tmp_path / "b")
    for name in (source, tmp_path / "b"):
        np.testing.assert_allclose(embed_image(name, quantized=False)[:16], expected, atol=2e-3)
        assert_global_embedding(embed_image(name), expected)
    with pytest.raises(InputError, match="it has only 3 blocks"):
        embed_image(f"{tmp_path / 'a'},blocks=4")


@pytest.mark.parametrize(
    ("kind", "cause"), [("resnet", "only to a vision transformer"), ("vit", "image size")]
)
def test_size_is_rejected_where_it_cannot_apply(tmp_path, kind, cause):
    (FIXED_SIZE_MODELS | VARIABLE_SIZE_MODELS)[kind]().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=cause):
        embed_image(f"{tmp_path},size=128")


@pytest.mark.parametrize("kind", MODELS_WITHOUT_CLASS_TOKEN)
def test_global_embedding_without_a_class_token_is_the_mean_patch(tmp_path, kind):
    (model := MODELS_WITHOUT_CLASS_TOKEN[kind]().eval()).save_pretrained(tmp_path)
    expected = model(to_pixels((224, 224))).last_hidden_state[0].mean(0)
    assert_global_embedding(embed_image(tmp_path), expected)


@pytest.mark.parametrize(
    ("size", "prefix_count", "grid"),
    [((224, 224), 5, (16, 16)), ((448, 256), 1, (16, 28)), ((448, 256), 0, (8, 14))],
)
def test_patch_grid_follows_the_aspect_ratio(size, prefix_count, grid):
    tokens = np.arange(prefix_count + grid[0] * grid[1], dtype=float)[:, None]
    global_embedding, patches = split_tokens(tokens, size)
    assert patches.shape == (*grid, 1) and patches[0, 0] == prefix_count
    assert global_embedding == (0 if prefix_count else tokens.mean())


def test_single_outlying_patch_gets_its_own_cluster():
    tokens = np.random.default_rng(0).normal(size=(256, 32)).astype(np.float32)
    tokens[100] += 10
    assert abs(cluster_patches(tokens, 16) - tokens[100]).max(1).min() < 1e-5


@pytest.mark.parametrize(
    ("architecture", "pool"),
    [
        ("test_vit", lambda features: features[0]),
        ("test_vit3", lambda features: features[1:].mean(0)),  # A register, and no class token.
        ("test_resnet", lambda features: features.mean((1, 2))),
        ("test_mambaout", lambda features: features.mean((0, 1))),  # Channels last.
    ],
)
def test_timm_checkpoint_is_loaded_and_saved(tmp_path, architecture, pool):
    model = timm.create_model(architecture).eval()
    weights = {f"module.{name}": value for name, value in model.state_dict().items()}
    torch.save({"model": weights}, checkpoint := tmp_path / "weights.pth")
    config = model.pretrained_cfg
    pixels = to_pixels(config["input_size"][1:], config["mean"], config["std"])
    expected = pool(model.forward_features(pixels)[0])
    save_backbone(f"{architecture}:{checkpoint}", tmp_path / "saved")
    for is_quantized in (True, False):
        assert_global_embedding(embed_image(tmp_path / "saved", quantized=is_quantized), expected)


def test_timm_model_is_loaded_from_the_hub():
    name = "timm/resnet18.a1_in1k"
    features = embed_image(name)
    model = timm.create_model("resnet18", num_classes=0).eval()
    weights = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
    timm.models.load_checkpoint(model, weights, strict=False)
    assert_global_embedding(features, model(to_pixels((224, 224)))[0])


@pytest.mark.parametrize("layout", ["map", "pooled", "channels last", "external weights"])
def test_onnx_file_is_run_with_its_declared_size_and_normalization(tmp_path, layout):
    convolution = torch.nn.Conv2d(3, 8, 8, 8)

    class Network(torch.nn.Module):
        def forward(self, images):
            if layout == "channels last":
                return convolution(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            maps = convolution(images)
            return maps.mean((2, 3)) if layout == "pooled" else (maps.mean((1, 2, 3)), maps)

    pixels, path = to_pixels((64, 32), 0.5, 0.25), tmp_path / "Surgical.ONNX"
    example = pixels.permute(0, 2, 3, 1) if layout == "channels last" else pixels
    convolution.requires_grad_(False)
    torch.onnx.export(Network(), (example,), path, dynamo=False)
    if layout == "external weights":
        options = {"location": "Surgical.data", "convert_attribute": True}
        onnx.save(onnx.load(path), path, save_as_external_data=True, **options)
        assert (tmp_path / "Surgical.data").stat().st_size > 1000
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')
    save_backbone(str(path), tmp_path / "saved")
    for source in (path, tmp_path / "saved"):
        assert_global_embedding(embed_image(source), convolution(pixels)[0].mean((1, 2)))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("weights.pth", "needs its timm architecture, as in --backbone vit_base_patch16_224:"),
        ("test_resnet:weights.pth", "the checkpoint has no conv1.0.weight"),
        ("unknown_net:weights.pth", "timm has no architecture 'unknown_net'"),
        ("test_vit:missing.pth", "missing.pth: no such backbone file"),
        ("missing.onnx", "missing.onnx: no such backbone file"),
        ("text.onnx", "text.onnx: cannot run this backbone"),
    ],
)
def test_unusable_backbone_gives_one_line(
    tmp_path, monkeypatch, run_invalid_command, source, expected
):
    monkeypatch.chdir(tmp_path)
    torch.save(timm.create_model("test_vit").state_dict(), "weights.pth")
    (tmp_path / "text.onnx").write_text("not a graph")
    options = ("--labels", STORED / "labels" / "learned.csv", "--inputs", "video", "--out", "model")
    assert expected in run_invalid_command(
        "train", STORED / "operation.mp4", *options, "--backbone", source
    )


def test_queued_images_are_batched_and_padded_to_one_size():
    is_released, batches = threading.Event(), []

    class Network:
        preprocessing = Preprocessing((2, 2), 1, 0, 1)

        def __call__(self, pixels):
            batches.append(pixels[:, 0, 0, 0].tolist())
            assert len(batches) == 1 or is_released.wait(30)
            return pixels[:, :, 0, 0]

    runner = BackboneRunner(Network(), batch_size=4)
    images = [np.full((2, 2, 3), level, np.uint8) for level in range(1, 10)]
    futures = [runner.submit(image, lambda state: state[0]) for image in images]
    is_released.set()
    assert [future.result() for future in futures] == list(range(1, 10))
    assert {len(batch) for batch in batches[1:]} == {4} and len(batches[1:]) == 3


def test_phase_model_recognizes_and_teaches_without_pytorch(tmp_path):
    recording, model = STORED / "operation.mp4", tmp_path / "model"
    options = {"labels": STORED / "labels" / "learned.csv", "inputs": "video"}
    api.train(recording, model, backbone=str(STORED / "backbone" / "backbone"), **options)
    program = f"""
import sys
import threading
sys.modules.update(dict.fromkeys(["torch", "transformers", "onnx", "sklearn", "scipy"]))
from surgical_task_ros import api
api.recognize({str(model)!r}, {str(recording)!r}, "predicted.csv", hindsight=True)
api.teach({str(model)!r}, {str(recording)!r}, "taught", labels="predicted.csv")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert read_labels(tmp_path / "predicted.csv").tasks == read_labels(options["labels"]).tasks
    assert (tmp_path / "taught" / "backbone" / "network.onnx").exists()


def test_backbone_without_preprocessor_config_uses_its_training_resolution(tmp_path):
    FIXED_SIZE_MODELS["vit"]().save_pretrained(tmp_path)
    assert len(embed_image(tmp_path, np.zeros((9, 9, 3), np.uint8))) == 32


def test_text_model_is_rejected_with_a_one_line_error(tmp_path):
    transformers.BertModel(transformers.BertConfig(**SMALL_CONFIG)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"cannot run this backbone \(.+\)$"):
        embed_image(tmp_path)


def test_very_large_hub_timeout_does_not_overflow(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    huggingface_hub.close_session()
    assert len(get_backbone_version("facebook/dinov2-small")) == 40  # A commit's hash.
