"""`dense_quantized` has these arguments, whichever algorithm runs it."""

from dataclasses import dataclass

from registry import get_config
from tensorc import nn, te

from ..shapes import Index, ceildiv


@dataclass(frozen=True)
class QuantizedDense:
    """A QuantizedDense holds the inputs of a product with quantized weights, and its attrs."""

    X: te.Tensor
    packed: te.Tensor
    scales: te.Tensor
    zeros: te.Tensor | None
    bias: te.Tensor | None
    bits: int
    group: int
    activations: str

    @property
    def inputs(self) -> list[te.Tensor]:
        tensors = self.X, self.packed, self.scales, self.zeros, self.bias
        return [tensor for tensor in tensors if tensor is not None]

    def plain(self) -> list[te.Tensor]:
        """Returns the kernel's arguments, with the output as a plain compute."""
        weights = self.packed, self.scales, self.zeros
        Y = nn.dense_quantized(self.X, *weights, self.bias, self.bits, self.activations)
        return [*self.inputs, Y]


def dense_compute(
    dtype: str,
    bits: int,
    activations: str,
    group: int,
    zeros: str | None,
    bias: bool,
) -> QuantizedDense:
    M, K, N = (te.size_var(name) for name in "MKN")
    groups: Index = (K + group - 1) // group
    points = {
        None: None,
        "packed": te.placeholder((N, ceildiv(groups, 8 // bits)), "uint8", "zero_points"),
        "float": te.placeholder((N, groups), dtype, "zero_points"),
    }
    get_config().add_flop(2 * M * K * N)
    return QuantizedDense(
        te.placeholder((M, K), dtype, "X"),
        te.placeholder((N, groups, group * bits // 8), "uint8", "packed"),
        te.placeholder((N, groups), dtype, "scales"),
        points[zeros],
        te.placeholder((N,), dtype, "offsets") if bias else None,
        bits,
        group,
        activations,
    )
