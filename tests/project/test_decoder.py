"""The example decoder runs a tiny random model as a plain NumPy one does, with no download."""

import runpy
from itertools import islice

import numpy as np
import pytest

from support import ROOT

CONFIG = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
}
SHAPES = {
    "input_layernorm": (64,),
    "post_attention_layernorm": (64,),
    "self_attn.q_proj": (64, 64),
    "self_attn.k_proj": (32, 64),
    "self_attn.v_proj": (32, 64),
    "self_attn.o_proj": (64, 64),
    "mlp.gate_proj": (96, 64),
    "mlp.up_proj": (96, 64),
    "mlp.down_proj": (64, 96),
}
PROMPT = [3, 41, 5, 9, 26]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "decoder.py"))


@pytest.fixture(scope="module")
def weights():
    shapes = {f"layers.{n}.{name}": shape for n in range(2) for name, shape in SHAPES.items()}
    shapes |= {"embed_tokens": (50, 64), "norm": (64,)}
    rng = np.random.default_rng(0)
    return {
        f"model.{name}.weight": rng.normal(*((0, 0.15) if shape[1:] else (1, 0.2)), shape).astype(
            "f"
        )
        for name, shape in shapes.items()
    }


def reference_logits(weights, tokens):
    """Runs the whole sequence at once, in float64 and with no cache."""

    def w(name):
        return weights[f"model.{name}.weight"].astype(float)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w(name)

    def heads(x, name):
        by_head = (x @ w(name).T).reshape(len(tokens), -1, 16).transpose(1, 0, 2)
        return by_head.repeat(4 // len(by_head), axis=0)

    def turned(x):  # as complex numbers
        return (x[..., :8] + 1j * x[..., 8:]) * np.exp(
            1j * np.outer(at, 100 ** (-np.arange(8) / 8))
        )

    at, x = np.arange(len(tokens)), w("embed_tokens")[tokens]
    for layer in ("layers.0", "layers.1"):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(h, f"{layer}.self_attn.{name}_proj") for name in "qkv")
        scores = np.tril(np.exp((turned(q) @ turned(k).conj().mT).real / 4))
        x = (
            x
            + np.hstack(scores / scores.sum(-1, keepdims=True) @ v)
            @ w(f"{layer}.self_attn.o_proj").T
        )
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (h @ w(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w(f"{layer}.mlp.down_proj").T
    return norm(x, "norm") @ w("embed_tokens").T


def test_each_token_is_the_references_likeliest(example, weights):
    decoder = example["Decoder"](CONFIG, weights, capacity=30)
    tokens = PROMPT + list(islice(decoder.generate(PROMPT), 24))  # the last read the cache in place
    expected = reference_logits(weights, tokens)
    assert tokens[5:] == expected[4:-1].argmax(1).tolist() and len(set(tokens[5:])) > 5
    np.testing.assert_allclose(decoder.logits(decoder(tokens[-1:], 28)), expected[-1:], atol=1e-4)
    with pytest.raises(ValueError, match="room for 30 tokens"):
        decoder(PROMPT, 28)


def test_four_bits_come_near_the_reference(example, weights):
    decoder, expected = example["Decoder"](CONFIG, weights, 4), reference_logits(weights, PROMPT)
    error = np.linalg.norm(decoder.logits(decoder(PROMPT)) - expected) / np.linalg.norm(expected)
    assert 0.01 < error < 0.4
