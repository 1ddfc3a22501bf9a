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
import registry

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


@registry.jit
def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def linear(bits, *matrices):
    """Returns the function `x @ w.T`, where w is the matrices stacked. It is packed only once."""
    w = np.concatenate(matrices, dtype=np.float32)
    if bits is None:
        w = registry.constant(w)
        return lambda x: ops.dense(x, w)
    packed, scales = map(registry.constant, ops.quantize(w, bits=bits))
    return lambda x: ops.dense_quantized(x, packed, scales, bits=bits, activations="int8")


class Layer:
    """A Layer is attention and then a feed-forward network, with its part of the KV cache."""

    def __init__(self, config, weight, bits, capacity):
        self.heads, self.eps = config.num_attention_heads, config.rms_norm_eps
        self.attention_gamma = weight("input_layernorm").astype(np.float32)
        self.mlp_gamma = weight("post_attention_layernorm").astype(np.float32)
        self.qkv = linear(bits, *(weight(f"self_attn.{name}_proj") for name in "qkv"))
        self.out = linear(bits, weight("self_attn.o_proj"))
        self.gate_up = linear(bits, weight("mlp.gate_proj"), weight("mlp.up_proj"))
        self.down = linear(bits, weight("mlp.down_proj"))
        shape = 1, config.num_key_value_heads, capacity, config.hidden_size // self.heads
        self.keys, self.values = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def __call__(self, x, start, cos, sin):
        """Updates `x`, which has a row for each token from position `start` on."""
        end, (_, kv_heads, _, size) = start + len(x), self.keys.shape

        def by_head(rows):  # a view, which the operators read and write in place
            return rows.reshape(1, len(x), -1, size).transpose(0, 2, 1, 3)

        qkv = by_head(self.qkv(ops.rms_norm(x, self.attention_gamma, eps=self.eps)))
        q = ops.rotary(qkv[:, : self.heads], cos, sin)
        ops.rotary(qkv[:, self.heads : -kv_heads], cos, sin, out=self.keys[:, :, start:end])
        self.values[:, :, start:end] = qkv[:, -kv_heads:]
        keys, values, mixed = self.keys[:, :, :end], self.values[:, :, :end], np.empty_like(x)
        ops.attention(q, keys, values, causal=True, out=by_head(mixed))
        x += self.out(mixed)

        both = self.gate_up(ops.rms_norm(x, self.mlp_gamma, eps=self.eps))
        half = both.shape[1] // 2
        x += self.down(swiglu(both[:, :half], both[:, half:]))


class Decoder:
    """A Decoder is a Llama model with tied embeddings, for one sequence of `capacity` tokens.

    `config` and `weights` are the contents of its config.json and model.safetensors. With `bits`,
    the matrices are quantized to that many.
    """

    def __init__(self, config, weights, bits=None, capacity=2048):
        self.config = config = SimpleNamespace(**config)

        def layer(number):
            prefix = f"model.layers.{number}."
            return Layer(config, lambda name: weights[f"{prefix}{name}.weight"], bits, capacity)

        self.layers = [layer(number) for number in range(config.num_hidden_layers)]
        self.embeddings = weights["model.embed_tokens.weight"]
        self.gamma = weights["model.norm.weight"].astype(np.float32)
        self.logits = linear(bits, self.embeddings)
        pairs = config.hidden_size // config.num_attention_heads // 2
        angles = np.outer(np.arange(capacity), config.rope_theta ** (-np.arange(pairs) / pairs))
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def __call__(self, tokens, start=0):
        """Returns the last states of tokens that follow the first `start` of those in the cache."""
        end = start + len(tokens)
        if end > len(self.cos):
            raise ValueError(f"the cache has room for {len(self.cos)} tokens, and not for {end}")
        x = ops.take(self.embeddings, np.array(tokens)).astype(np.float32)
        cos, sin = self.cos[start:end], self.sin[start:end]
        for layer in self.layers:
            layer(x, start, cos, sin)
        return ops.rms_norm(x, self.gamma, eps=self.config.rms_norm_eps)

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
    parser = argparse.ArgumentParser(description=f"Answers a question with {MODEL}.")
    parser.add_argument("question", nargs="?", default="What is gravity?")
    parser.add_argument("--bits", type=int, choices=[4, 8], help="quantize the weights")
    parser.add_argument("--tokens", type=int, default=200, help="the longest answer")
    parser.add_argument("--model", default=MODEL, help="a folder with the model's files")
    args = parser.parse_args()

    config, weights, tokenizer = load(args.model)
    prompt, answer = tokenizer.encode(CHAT.format(args.question)).ids, []
    decoder = Decoder(config, weights, args.bits, len(prompt) + args.tokens)
    for token in islice(decoder.generate(prompt), args.tokens):
        if token == config["eos_token_id"]:
            break
        answer.append(token)
    print(tokenizer.decode(answer))


if __name__ == "__main__":
    main()
