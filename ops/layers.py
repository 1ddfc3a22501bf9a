"""`dense`: a product with a layer's weights, whose bias and activation are fused into it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from registry import defop
from tensorc import te

from .arguments import FLOATS, HALVES
from .matmul.cpu_blocked import schedule_blocked
from .matmul.cpu_dots import FEW, LEAST_DEPTH, schedule_dots
from .matmul.cpu_knobs import in_place, packed
from .matmul.gpu_tensor_cores import has_tensor_cores, schedule_tensor_cores
from .matmul.gpu_tiled import schedule_tiled
from .matmul.problem import Product
from .scheduling import knob, lanes_of

ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    "relu": lambda x: te.max(x, 0),
    "gelu": lambda x: x * (te.erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
}


@dataclass(frozen=True)
class Layer(Product):
    bias: te.Tensor | None = None
    activation: str | None = None

    @property
    def has_epilogue(self) -> bool:
        return super().has_epilogue or bool(self.bias or self.activation)

    def epilogue(self, total: Any, j: Any) -> Any:
        total = total + self.bias[j] if self.bias else total
        return ACTIVATIONS[self.activation](total).astype(self.out_dtype)

    def schedule(self, C: te.Tensor) -> tuple[te.Schedule, list[te.Tensor]]:
        return te.create_schedule(C.op), [self.A, self.B, *filter(None, [self.bias]), C]


@dataclass(frozen=True)
class Turned(Product):
    """The layer's transpose, W Xᵀ. The weights are read where they lie, and only X is packed."""

    layer: Any = None

    def schedule(self, C: te.Tensor) -> tuple[te.Schedule, list[te.Tensor]]:
        layer = self.layer
        Y = te.compute((layer.M, layer.N), lambda i, j: layer.epilogue(C[j, i], j), "Y")
        s, args = layer.schedule(Y)
        # Tall strips, so that each cache line of C is used up while it is close.
        lanes = lanes_of(self.accumulator)
        block, column = s[Y].split(Y.op.axis[1], lanes * knob("strip", [8, 2, 32]))
        s[Y].reorder(block, Y.op.axis[0], column)
        s[Y].vectorize(s[Y].split(column, 2 * lanes)[1])
        s[Y].parallel(block)
        return s, args


def _turned(layer: Layer) -> Any:
    sizes = layer.N, layer.K, layer.M
    product = Turned(layer.B, layer.A, (), *sizes, layer.accumulator, trans_b=True, layer=layer)
    return schedule_blocked(product, in_place(product))


def _packed(layer: Layer) -> Any:
    return schedule_blocked(layer, replace(packed(layer), buffer_c=False))


def _reference(x: np.ndarray, w: np.ndarray, *bias: np.ndarray, activation: str | None) -> Any:
    y = x.astype(np.float64) @ w.astype(np.float64).T + sum(b.astype(np.float64) for b in bias)
    if activation == "gelu":
        return y * (1 + np.vectorize(math.erf, "d")(y * math.sqrt(0.5))) / 2
    return np.maximum(y, 0) if activation else y


def _prepare(inputs: Sequence[Any], out: Any, attrs: Mapping[str, Any]) -> Any:
    if len(inputs) == 2 or (len(inputs) == 3 and inputs[2] is None):
        return inputs[:2], {"bias": False, **attrs}
    return inputs, attrs


def _add_algorithm(
    name: str, target: str, schedule: Callable[[Layer], Any], dtypes: Any = FLOATS, **options: Any
) -> Any:
    def template(dtype: str, activation: str | None, bias: bool) -> Any:
        """activation(x @ w.T + bias), where w has a row for each output, as a Linear layer's."""
        M, K, N = (te.size_var(size) for size in "MKN")
        X, W = te.placeholder((M, K), dtype, "X"), te.placeholder((N, K), dtype, "W")
        offsets = te.placeholder((N,), dtype, "offsets") if bias else None
        return schedule(Layer(X, W, (), M, K, N, dtype, False, True, offsets, activation))

    template.__name__ = name
    return defop(
        "dense",
        target,
        attrs=["activation", "bias"],
        attrs_valid=lambda activation, bias, **_: activation in ACTIVATIONS and type(bias) is bool,
        reference=_reference,
        options={"prepare": _prepare, **options},
        dtype=list(dtypes),
        activation=list(ACTIVATIONS),
        bias=[True, False],
    )(template)


dense = _add_algorithm("packed", "cpu", _packed)
_add_algorithm(
    "dots", "cpu", schedule_dots, suits=lambda v: v["M"] <= FEW and v["K"] >= LEAST_DEPTH
)
_add_algorithm("turned", "cpu", _turned, suits=lambda v: FEW < v["M"] <= min(v["N"], 512))
_add_algorithm("tiled", "gpu", schedule_tiled)
_add_algorithm("tensor_cores", "cuda", schedule_tensor_cores, HALVES, requires=has_tensor_cores)
