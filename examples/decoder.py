"""This example is a greedy decoder for a small Llama model, on the built-in operators.

    python examples/decoder.py "What is the capital of France?" --bits 4

It needs the packages huggingface_hub, safetensors and tokenizers, and downloads 270 MB once.
"""

import argparse
import json
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import ops
from registry import constant, jit

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


@jit
def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def linear(matrices, bits):
    """Returns the function `x @ w.T`, where w is the matrices stacked. It is packed only once."""
    w = np.concatenate(matrices)
    if bits is None:
        w = constant(w)
        return lambda x: ops.dense(x, w)
    packed, scales = map(constant, ops.quantize(w, bits=bits))
    return lambda x: ops.dense_quantized(x, packed, scales, bits=bits, activations="int8")


class Layer:
    """A Layer is attention and then a feed-forward network, with its part of the KV cache."""

    def __init__(self, config, weight, bits, capacity):
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.size, self.eps = config.hidden_size // self.heads, config.rms_norm_eps
        self.attention_gamma = weight("input_layernorm")
        # Q, K and V are a sixth of the layer, and would suffer most from 4 bits.
        self.qkv = linear([weight(f"self_attn.{name}_proj") for name in "qkv"], bits and 8)
        self.out = linear([weight("self_attn.o_proj")], bits)
        self.mlp_gamma = weight("post_attention_layernorm")
        self.gate_up = linear([weight("mlp.gate_proj"), weight("mlp.up_proj")], bits)
        self.down = linear([weight("mlp.down_proj")], bits)
        self.cache = np.zeros((2, 1, self.kv_heads, capacity, self.size), np.float32)

    def __call__(self, x, start, cos, sin):
        """Updates `x`, which has a row for each token from position `start` on."""
        x += self.attend(ops.rms_norm(x, self.attention_gamma, self.eps), start, cos, sin)
        x += self.feed_forward(ops.rms_norm(x, self.mlp_gamma, self.eps))

    def attend(self, x, start, cos, sin):
        qkv, v_at = self.by_head(self.qkv(x)), self.heads + self.kv_heads
        q, k, v = qkv[:, : self.heads], qkv[:, self.heads : v_at], qkv[:, v_at:]
        keys, values = self.cache[..., : start + len(x), :]
        ops.rotary(k, cos, sin, out=keys[:, :, start:])
        values[:, :, start:] = v
        mixed = np.empty_like(x)
        ops.attention(ops.rotary(q, cos, sin), keys, values, causal=True, out=self.by_head(mixed))
        return self.out(mixed)

    def feed_forward(self, x):
        both = self.gate_up(x).reshape(len(x), 2, -1)
        return self.down(swiglu(both[:, 0], both[:, 1]))

    def by_head(self, x):
        """Returns a view as [1, heads, tokens, size], which operators read and write in place."""
        return x.reshape(1, len(x), -1, self.size).swapaxes(1, 2)


class Decoder:
    """A Decoder is a Llama model with tied embeddings, for one sequence of `capacity` tokens.

    `config` and `weights` are the contents of its config.json and model.safetensors. With `bits`,
    the matrices are quantized.
    """

    def __init__(self, config, weights, bits=None, capacity=2048):
        self.config = config = SimpleNamespace(**config)

        def weight(name):
            return weights[f"model.{name}.weight"].astype(np.float32)

        def layer(number):
            return Layer(config, lambda name: weight(f"layers.{number}.{name}"), bits, capacity)

        self.embeddings = weights["model.embed_tokens.weight"]
        self.layers = [layer(number) for number in range(config.num_hidden_layers)]
        self.gamma, self.logits = weight("norm"), linear([weight("embed_tokens")], bits)
        pairs = self.layers[0].size // 2
        angles = np.outer(np.arange(capacity), config.rope_theta ** (-np.arange(pairs) / pairs))
        self.cos, self.sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))

    def __call__(self, tokens, start=0):
        """Returns the last states of tokens that follow the first `start` of those in the cache."""
        end = start + len(tokens)
        if end > len(self.cos):
            raise ValueError(f"the cache has room for {len(self.cos)} tokens, and not for {end}")
        x = ops.take(self.embeddings, np.array(tokens)).astype(np.float32)
        for layer in self.layers:
            layer(x, start, self.cos[start:end], self.sin[start:end])
        return ops.rms_norm(x, self.gamma, self.config.rms_norm_eps)

    def generate(self, tokens):
        """Yields the likeliest next token, again and again."""
        start = 0
        while True:
            last = self(tokens, start)[-1:]
            start, tokens = start + len(tokens), [int(self.logits(last).argmax())]
            yield tokens[0]


def load(model=MODEL):
    """Returns the config, weights and tokenizer of a model on Hugging Face, or in a folder."""
    import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    names = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=names)
    config, weights, tokenizer = (Path(folder, name) for name in names)
    return json.loads(config.read_text()), load_file(weights), Tokenizer.from_file(str(tokenizer))


def main():
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=f"Answers a question with {MODEL}.")
    parser.add_argument("question", nargs="?", default="What is gravity?")
    parser.add_argument("--bits", type=int, choices=[4, 8], help="quantize the weights")
    parser.add_argument("--tokens", type=int, default=200, help="the longest answer")
    parser.add_argument("--model", default=MODEL, help="a folder with the model's files")
    args = parser.parse_args()

    config, weights, tokenizer = load(args.model)
    prompt, text = tokenizer.encode(CHAT.format(args.question)).ids, DecodeStream()
    decoder = Decoder(config, weights, args.bits, len(prompt) + args.tokens)
    for token in islice(decoder.generate(prompt), args.tokens):
        if token == config["eos_token_id"]:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
