"""The benchmarks of attention share their shapes, and the call of PyTorch's."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
from common import Call


class Shape(NamedTuple):
    heads: int
    kv_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False  # only where there are as many queries as keys, as PyTorch's differs
    padding: int = 0  # the last keys, which a boolean mask hides
    batch: int = 1

    def __str__(self) -> str:
        words = [f"{self.heads}/{self.kv_heads}×{self.queries}×{self.keys}×{self.size}"]
        words += ["causal"] * self.causal + [f"{self.padding} keys masked"] * bool(self.padding)
        return ", ".join(words + [f"batch {self.batch}"] * (self.batch > 1))

    def inputs(self) -> list[np.ndarray]:
        rng, cache = np.random.default_rng(0), (self.batch, self.kv_heads, self.keys, self.size)
        shapes = (self.batch, self.heads, self.queries, self.size), cache, cache
        mask = np.arange(self.keys).reshape(1, 1, 1, -1) < self.keys - self.padding
        return [rng.standard_normal(one, np.float32) for one in shapes] + [mask] * bool(
            self.padding
        )

    def sdpa(self, torch: ModuleType, tensors: Sequence[object]) -> Call:
        options = {"is_causal": self.causal, "enable_gqa": self.heads != self.kv_heads}
        return partial(torch.nn.functional.scaled_dot_product_attention, *tensors, **options)


SHAPES = [
    Shape(12, 12, 128, 128, 64),
    Shape(12, 12, 512, 512, 64),
    Shape(16, 4, 1024, 1024, 64, causal=True),
    Shape(32, 8, 1, 2048, 128),
    Shape(12, 12, 256, 256, 32, padding=20),
]
