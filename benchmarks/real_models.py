"""Each function writes one model as an ONNX file, with its published weights.

timm's models are written out here over its weights, since timm itself would bring in torchvision.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

MINILM = "Xenova/all-MiniLM-L6-v2"


def minilm(path: Path) -> None:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path)


def minilm_quantized(path: Path) -> None:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), path)


def resnet18(path: Path) -> None:
    _export_classifier(ResNet18("timm/resnet18.a1_in1k"), path)


def resnet50(path: Path) -> None:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    _export_classifier(Logits(model), path)


def mobilenetv2(path: Path) -> None:
    _export_classifier(MobileNetV2("timm/mobilenetv2_100.ra_in1k"), path)


def distilgpt2(path: Path) -> None:
    decoder = Decoder("distilbert/distilgpt2")
    config = decoder.model.config
    caches = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past_shape = 2, config.n_head, 5, config.n_embd // config.n_head
    inputs = {
        "input_ids": (torch.ones(2, 3, dtype=torch.int64), {1: "sequence"}),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {1: "total"}),
        "position_ids": (torch.arange(5, 8).repeat(2, 1), {1: "sequence"}),
        **{f"past.{name}": (torch.zeros(past_shape), {2: "past"}) for name in caches},
    }
    _export(decoder, path, inputs, ["logits", *(f"present.{name}" for name in caches)])


class Timm(nn.Module):
    """A Timm holds a checkpoint's convolutions, each with the batch norm that follows it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.weights = load_file(hf_hub_download(name, "model.safetensors"))

    def conv(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        w = self.weights[f"{conv}.weight"]
        y = functional.conv2d(x, w, None, stride, w.shape[-1] // 2, 1, self._groups(w))
        parts = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(y, *(self.weights[f"{norm}.{part}"] for part in parts))

    def head(self, x: Tensor, name: str) -> Tensor:
        x = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    @staticmethod
    def _groups(w: Tensor) -> int:
        return int(w.shape[0]) if w.shape[1] == 1 else 1


class ResNet18(Timm):
    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.conv(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for layer in range(1, 5):
            for block in range(2):
                at, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
                y = self.conv(x, f"{at}.conv1", f"{at}.bn1", stride).relu()
                y = self.conv(y, f"{at}.conv2", f"{at}.bn2")
                if stride > 1:
                    x = self.conv(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
                x = (x + y).relu()
        return self.head(x, "fc")


class MobileNetV2(Timm):
    STAGES = (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)  # blocks, and the first one's stride

    def forward(self, x: Tensor) -> Tensor:
        relu6 = functional.relu6
        x = relu6(self.conv(x, "conv_stem", "bn1", 2))
        x = relu6(self.conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
        x = self.conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
        for stage, (blocks, stride) in enumerate(self.STAGES, 1):
            for block in range(blocks):
                at = f"blocks.{stage}.{block}"
                y = relu6(self.conv(x, f"{at}.conv_pw", f"{at}.bn1"))
                y = relu6(self.conv(y, f"{at}.conv_dw", f"{at}.bn2", 1 if block else stride))
                y = self.conv(y, f"{at}.conv_pwl", f"{at}.bn3")
                x = x + y if block else y
        return self.head(relu6(self.conv(x, "conv_head", "bn2")), "classifier")


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


class Decoder(nn.Module):
    """A Decoder takes each layer's past keys and values, and returns them with the new ones."""

    def __init__(self, name: str) -> None:
        super().__init__()
        load = transformers.AutoModelForCausalLM.from_pretrained
        self.model = load(name, attn_implementation="sdpa", dtype=torch.float32)

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> object:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        result = self.model(
            ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        return result.logits, *(one for layer in cache.layers for one in (layer.keys, layer.values))


def _export_classifier(model: nn.Module, path: Path) -> None:
    _export(model, path, {"image": (torch.zeros(1, 3, 224, 224), {})}, ["logits"])


def _export(
    model: nn.Module,
    path: Path,
    inputs: Mapping[str, tuple[Tensor, dict[int, str]]],
    outputs: list[str],
) -> None:
    """Each input is an example, and the names of its dynamic axes besides the batch."""
    torch.onnx.export(
        model.eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: {0: "batch", **axes} for name, (_, axes) in inputs.items()},
        opset_version=17,
        dynamo=False,  # The newer exporter needs onnxscript.
    )
