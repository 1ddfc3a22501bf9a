"""The built-in operators are written with the same `defop` and `te` that users have."""

from .attention import attention
from .conv import conv2d
from .elementwise import (
    add,
    divide,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    not_equal,
    subtract,
)
from .embeddings import rotary, take
from .matmul import batch_matmul, dot, gemm
from .matmul.dense import dense
from .normalization.layer_norm import layer_norm
from .normalization.rms_norm import rms_norm
from .normalization.softmax import softmax
from .pooling import avg_pool2d, max_pool2d
from .quantized import dense_quantized, quantize
from .reductions import max, sum

__all__ = [
    "add", "attention", "avg_pool2d", "batch_matmul", "conv2d", "dense", "dense_quantized",
    "divide", "dot", "equal", "gemm", "greater", "greater_equal", "layer_norm", "less",
    "less_equal", "max", "max_pool2d", "maximum", "minimum", "multiply", "not_equal", "quantize",
    "rms_norm", "rotary", "softmax", "subtract", "sum", "take",
]  # fmt: skip
