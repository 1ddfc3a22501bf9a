"""This times examples/decoder.py beside eager PyTorch, and finds what quantizing costs it.

All decode greedily from one prompt, and take turns of a few tokens. In float32, ours must give
PyTorch's tokens. Nothing is tuned, and every token has a cache length that no earlier one had.
"""

import argparse
import runpy
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import format_threads, print_header, print_row
from transformers import AutoModelForCausalLM, DynamicCache

import tensorc

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "decoder.py"))
PEER = "Eager PyTorch, float32"
# The first of ours meets each new length first, and pays for checking that call.
BITS = {"4 bits": 4, "8 bits": 8, "float32": None}
QUESTION = "Explain how a rainbow forms, and why its colours always come in the same order."
WARM_UP, TURN = 4, 8  # in tokens
PAUSE_SECONDS = 0.05  # for the last turn's threads to stop spinning
# Lincoln's address at Gettysburg, 1863, which is in the public domain.
TEXT = """Four score and seven years ago our fathers brought forth on this continent, a new \
nation, conceived in Liberty, and dedicated to the proposition that all men are created equal.

Now we are engaged in a great civil war, testing whether that nation, or any nation so conceived \
and so dedicated, can long endure. We are met on a great battle-field of that war. We have come to \
dedicate a portion of that field, as a final resting place for those who here gave their lives \
that that nation might live. It is altogether fitting and proper that we should do this.

But, in a larger sense, we can not dedicate -- we can not consecrate -- we can not hallow -- this \
ground. The brave men, living and dead, who struggled here, have consecrated it, far above our \
poor power to add or detract. The world will little note, nor long remember what we say here, but \
it can never forget what they did here. It is for us the living, rather, to be dedicated here to \
the unfinished work which they who fought here have thus far so nobly advanced. It is rather for \
us to be here dedicated to the great task remaining before us -- that from these honored dead we \
take increased devotion to that cause for which they gave the last full measure of devotion -- \
that we here highly resolve that these dead shall not have died in vain -- that this nation, under \
God, shall have a new birth of freedom -- and that government of the people, by the people, for \
the people, shall not perish from the earth."""


def generate_in_torch(model: Any, tokens: list[int]) -> Iterator[int]:
    """Calls the model itself, which is quicker than its `generate`."""
    cache = DynamicCache(config=model.config)
    while True:
        with torch.inference_mode():
            step = model(torch.tensor([tokens]), cache=cache, logits_to_keep=1)
        tokens = [int(step.logits[0, -1].argmax())]
        yield tokens[0]


def time_tokens(streams: dict[str, Iterator[int]], turns: int) -> dict[str, float]:
    """Returns the seconds that each takes for a token, in its median turn."""
    tokens = {name: list(islice(stream, WARM_UP)) for name, stream in streams.items()}
    seconds: dict[str, list[float]] = {name: [] for name in streams}
    for _ in range(turns):
        for name, stream in streams.items():
            time.sleep(PAUSE_SECONDS)
            started = time.perf_counter()
            tokens[name] += islice(stream, TURN)
            seconds[name].append((time.perf_counter() - started) / TURN)
    if tokens["float32"] != tokens[PEER]:
        sys.exit(f"float32 gave the tokens {tokens['float32']}, and PyTorch {tokens[PEER]}")
    return {name: statistics.median(times) for name, times in seconds.items()}


def perplexity(logits: np.ndarray | torch.Tensor, tokens: list[int]) -> float:
    loss = torch.nn.functional.cross_entropy(torch.as_tensor(logits[:-1]), torch.tensor(tokens[1:]))
    return float(loss.exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=15, help=f"of {TURN} tokens each")
    args = parser.parse_args()

    config, weights, tokenizer = EXAMPLE["load"]()
    prompt, text = (tokenizer.encode(one).ids for one in (EXAMPLE["CHAT"].format(QUESTION), TEXT))
    # `use_kernels` would swap PyTorch's own operators for downloaded ones.
    options = {"dtype": torch.float32, "use_kernels": False}
    model = AutoModelForCausalLM.from_pretrained(EXAMPLE["MODEL"], **options).eval()
    ours = {name: EXAMPLE["Decoder"](config, weights, bits) for name, bits in BITS.items()}

    for threads in args.threads:
        tensorc.set_num_threads(threads)
        torch.set_num_threads(threads)
        streams = {name: decoder.generate(prompt) for name, decoder in ours.items()}
        seconds = time_tokens(streams | {PEER: generate_in_torch(model, prompt)}, args.turns)
        print_header(f"Decoding, {format_threads(threads)}", "ms a token", "Speed-up")
        for name, each in seconds.items():
            print_row(name, f"{each * 1e3:.1f}", f"{seconds[PEER] / each:.2f}×")
    print(f"\nIn float32, all {WARM_UP + args.turns * TURN} tokens were PyTorch's.")

    found = {
        name: perplexity(decoder.logits(decoder(text)), text) for name, decoder in ours.items()
    }
    with torch.inference_mode():
        found[PEER] = perplexity(model(torch.tensor([text])).logits[0], text)
    print_header(f"{len(text)} tokens of text", "Perplexity", "Change")
    for name, value in found.items():
        print_row(name, f"{value:.3f}", f"{value / found[PEER] - 1:+.1%}")


if __name__ == "__main__":
    main()
