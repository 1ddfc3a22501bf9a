"""These are the modules that torch_compile.py times, each as its users write it.

A function here returns a `Case`. The models have their published weights, and the blocks have
random ones, at the sizes of a well-known model.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

TOKENS = 64  # of MiniLM's sentence
PAST = 128  # the tokens in SmolLM2's cache


class Case(NamedTuple):
    """A Case is a module, and a function that calls it or a compiled form, and returns tensors."""

    label: str
    module: nn.Module
    call: Callable[[Any], Any]


def with_inputs(label: str, module: nn.Module, *inputs: Tensor) -> Case:
    return Case(label, module.eval(), lambda run: run(*inputs))


def minilm() -> Case:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = torch.randint(1000, 30000, (1, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": 0 * ids}
    return Case(f"MiniLM, {TOKENS} tokens", model, lambda run: run(**inputs).to_tuple())


def resnet18() -> Case:
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return with_inputs("ResNet-18, 224×224", model, torch.randn(1, 3, 224, 224))


def smollm2() -> Case:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt, token = torch.randint(1000, 40000, (1, PAST)), torch.tensor([[1000]])
    cache = model(prompt, logits_to_keep=1).cache
    past = [(layer.keys, layer.values) for layer in cache.layers]
    # A compiler would find that at the second token, and compile again.
    for tensor in (one for pair in past for one in pair):
        torch._dynamo.mark_dynamic(tensor, 2)

    def decode(run: Any) -> tuple[Tensor, ...]:
        for layer, (keys, values) in zip(cache.layers, past, strict=True):
            layer.keys, layer.values = keys, values
        logits = run(input_ids=token, cache=cache).logits
        return logits, cache.layers[-1].keys, cache.layers[-1].values

    return Case(f"SmolLM2-135M, a token after {PAST}", model, decode)


def add_rms_norm() -> Case:
    inputs = torch.randn(2, 1, 256, 2048).unbind()
    return with_inputs("Sum and RMSNorm, 256×2048", AddRmsNorm(2048), *map(torch.clone, inputs))


def swiglu_mlp() -> Case:
    return with_inputs("SwiGLU MLP, 32×1024×2816", SwiGlu(1024, 2816), torch.randn(1, 32, 1024))


def gelu_mlp() -> Case:
    label = "LayerNorm, GELU MLP and residual, 197×384×1536"
    return with_inputs(label, GeluMlp(384, 1536), torch.randn(1, 197, 384))


def rotary_attention() -> Case:
    q, k, v = (torch.randn(1, 256, heads * 64) for heads in (9, 3, 3))
    angles = torch.outer(torch.arange(256.0), 1e4 ** -(torch.arange(32) / 32)).repeat(1, 2)
    label = "Rotary and causal attention, 256 tokens, 9 heads over 3"
    return with_inputs(label, RotaryAttention(), q, k, v, angles.cos(), angles.sin())


def conv_bn_relu() -> Case:
    block = nn.Sequential(nn.Conv2d(128, 128, 3, 1, 1, bias=False), nn.BatchNorm2d(128), nn.ReLU())
    for tensor in (block[1].running_mean, block[1].running_var, *block[1].parameters()):
        nn.init.uniform_(tensor, 0.5, 1.5)
    label = "3×3 convolution, BatchNorm and ReLU, 128×28×28"
    return with_inputs(label, block, torch.randn(1, 128, 28, 28))


def masked_softmax() -> Case:
    is_padding = torch.arange(128) >= torch.tensor([128, 90, 57, 31]).view(4, 1, 1, 1)
    scores = torch.randn(4, 12, 128, 128)
    return with_inputs("Masked softmax, 4×12×128×128", MaskedSoftmax(), scores, is_padding)


CASES = {
    one.__name__: one
    for one in (
        *(minilm, resnet18, smollm2),
        *(add_rms_norm, swiglu_mlp, gelu_mlp, rotary_attention, conv_bn_relu, masked_softmax),
    )
}


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


class ResNet18(nn.Sequential):
    """A ResNet18 has the names of timm's checkpoint, since timm would bring in torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.act1, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for at, width in enumerate((64, 128, 256, 512), 1):
            blocks = BasicBlock(max(width // 2, 64), width), BasicBlock(width, width)
            self.add_module(f"layer{at}", nn.Sequential(*blocks))
        self.pool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.fc = nn.Linear(512, 1000)


class AddRmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        x = x + residual
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)), x


class SwiGlu(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class GeluMlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(functional.gelu(self.up(self.norm(x))))


class RotaryAttention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = (x.unflatten(-1, (-1, 64)).transpose(1, 2) for x in (q, k, v))
        q, k = (x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin for x in (q, k))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return y.transpose(1, 2).flatten(2)


class MaskedSoftmax(nn.Module):
    def forward(self, scores: Tensor, is_padding: Tensor) -> Tensor:
        return (scores / 8).masked_fill(is_padding, -math.inf).softmax(-1)
