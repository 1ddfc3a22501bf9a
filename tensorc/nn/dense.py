"""A dense layer multiplies by its weights, and then applies an epilogue to each sum."""

from tensorc import dtypes, te
from tensorc.errors import DefinitionError

from .activations import ACTIVATIONS


def dense(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None = None,
    activation: str | None = None,
    residual: te.Tensor | None = None,
) -> te.Tensor:
    """Returns `activation(x @ w.T + bias) + residual`, in the dtype of `x`.

    Args:
        x: Floats of shape `[..., K]`.
        w: The N×K weights, which may be narrower than `x`.
        bias: N values.
        activation: A key of `ACTIVATIONS`.
        residual: A tensor of the result's shape, `[..., N]`.
    """
    if activation not in ACTIVATIONS:
        raise DefinitionError(f"an activation is one of {list(ACTIVATIONS)}, not {activation!r}")
    if x.ndim < 1 or w.ndim != 2 or x.buffer.shape[-1] != w.buffer.shape[1]:
        raise DefinitionError(f"dense takes [..., K] and [N, K], not {x.shape} and {w.shape}")
    lengths = (*x.buffer.shape[:-1], w.buffer.shape[0])
    for tensor, wanted in ((bias, lengths[-1:]), (residual, lengths)):
        if tensor and tensor.buffer.shape != wanted:
            raise DefinitionError(f"{tensor.name!r} has the shape {tensor.shape}, not {wanted}")
    dtype = "float32" if x.dtype in dtypes.HALVES else x.dtype
    shape, k = (*x.shape[:-1], w.shape[0]), te.reduce_axis((0, x.shape[-1]), "k")

    def total(*at: te.Expr) -> te.ExprLike:
        return te.sum(x(*at[:-1], k).astype(dtype) * w[at[-1], k].astype(dtype), axis=k)

    sums = te.compute(shape, total, "sums")

    def element(*at: te.Expr) -> te.Expr:
        return dense_epilogue(sums(*at), at, bias, activation, residual).astype(x.dtype)

    return te.compute(shape, element, "dense")


def dense_epilogue(
    total: te.Expr,
    at: tuple[int | te.Expr, ...],
    bias: te.Tensor | None,
    activation: str | None,
    residual: te.Tensor | None,
) -> te.Expr:
    """Returns a dense layer's element at some indices, from its sum, and in the sum's dtype."""
    value = ACTIVATIONS[activation](total + bias[at[-1]] if bias else total)
    return value + residual(*at) if residual else value
