"""These functions say which built-in operator computes a node, if one does."""

from collections.abc import Callable, Mapping, Sequence
from math import isclose
from typing import NamedTuple

from tensorc import Target

from .from_ops import short_sums, shortest_spelling
from .ir import Node
from .shapes import reduce
from .sizes import Size, product, quotient


class BuiltinCall(NamedTuple):
    """A BuiltinCall is a workload of `ops`, whose one output is a node's elements in order."""

    op: str
    axes: Mapping[str, object]
    sizes: Mapping[str, Size]
    inputs: Sequence[Node]  # each with the elements of its parameter, in any shape
    constant: Sequence[str] = ()  # the parameters to pack once, where their nodes are constants


def _dense(node: Node, target: Target) -> BuiltinCall | None:
    (x, w, *_), (_, _, bias, residual) = node.operands, node.inputs
    axes = {"dtype": x.dtype, "bias": bool(bias), "residual": bool(residual), **node.attrs}
    axes |= {"weight_dtype": w.dtype} if w.dtype != x.dtype else {}
    sizes = {"M": product(x.shape[:-1]), "K": w.shape[1], "N": w.shape[0]}
    return BuiltinCall("dense", axes, sizes, node.operands, ["W"])


def _dense_integer(node: Node, target: Target) -> BuiltinCall | None:
    (x, w, *_), (_, _, bias, residual, scales, zeros, x_scale, x_zero, *rounding) = (
        node.operands,
        node.inputs,
    )
    axes = {"bias": bool(bias), "residual": bool(residual), "zeros": bool(zeros), **node.attrs}
    is_small = w.value is not None and short_sums.suit(w.value, target)
    axes |= {"small_weights": is_small}
    sizes = {"M": product(x.shape[:-1]), "K": w.shape[1], "N": w.shape[0]}
    x_sums, w_sums = (reduce("sum", one, [-1], False, dtype="int32") for one in (x, w))
    sums = [w_sums - zeros * w.shape[1], zeros, x_sums] if zeros else [w_sums]
    inputs = filter(None, [x, w, bias, residual, x_scale, x_zero, scales, *sums, *rounding])
    return BuiltinCall(node.op, axes, sizes, list(inputs), ["W"])


def _dense_quantized(node: Node, target: Target) -> BuiltinCall | None:
    (x, packed, *_), (_, _, _, zeros, bias) = node.operands, node.inputs
    if any(one.dtype not in (x.dtype, "uint8") for one in node.operands):
        return None
    (N, _, length), per_byte = packed.shape, 2 if node.attrs["bits"] == 4 else 1
    axes = {"dtype": x.dtype, "bias": bool(bias), "group": length * per_byte, **node.attrs}
    axes["zeros"] = zeros and ("packed" if zeros.dtype == "uint8" else "float")
    sizes = {"M": product(x.shape[:-1]), "K": x.shape[-1], "N": N}
    return BuiltinCall(node.op, axes, sizes, node.operands, ["packed", "scales", "zero_points"])


def _matmul(node: Node, target: Target) -> BuiltinCall | None:
    """Returns `gemm`, or `batch_matmul` for a batch on each side. They read transposes in place."""
    a, b = node.operands
    if b.dtype != ("int8" if a.dtype == "uint8" else a.dtype):
        return None
    is_widened = a.dtype in ("int8", "uint8")
    if node.dtype != ("int32" if is_widened else a.dtype):
        return None
    sizes = {"M": a.shape[-2], "K": a.shape[-1], "N": b.shape[-1]}
    is_gemm = product(b.shape[:-2]) == 1
    if is_gemm:
        sizes["M"] = product(a.shape[:-1])
    elif product(a.shape[:-2]) == product(b.shape[:-2]) == product(node.shape[:-2]):
        sizes["B"] = product(node.shape[:-2])
    else:
        return None
    trans_a, trans_b = _swaps_last(a) and (a.ndim == 2 or not is_gemm), _swaps_last(b)
    axes = {"dtype": a.dtype, "trans_a": trans_a, "trans_b": trans_b}
    inputs = [a.operands[0] if trans_a else a, b.operands[0] if trans_b else b]
    if is_gemm:
        return BuiltinCall("gemm", axes, sizes, inputs, ["B"])
    return BuiltinCall("batch_matmul", axes, sizes, inputs)


def _swaps_last(x: Node) -> bool:
    return x.op == "transpose" and x.attrs["axes"] == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _attention(node: Node, target: Target) -> BuiltinCall | None:
    (q, k, v, *_), mask = node.operands, node.inputs[3]
    (B, H, M, D), (_, Hkv, N, Dv) = q.shape, v.shape
    if not (isinstance(D, int) and isinstance(Dv, int) and q.dtype == k.dtype == v.dtype):
        return None
    axes = {"dtype": q.dtype, "mask": "none", "D": D, "Dv": None if Dv == D else Dv, **node.attrs}
    if isinstance(scale := axes.get("scale"), float) and isclose(scale**2 * D, 1, rel_tol=1e-6):
        axes["scale"] = None if scale > 0 and q.dtype != "float64" else scale  # the usual records
    if mask:
        lengths = zip("BHMN", (1, 1, 1, 1, *mask.shape)[-4:], (B, H, M, N), strict=True)
        # As in a call from Python, a batch of one or a single key isn't taken for a broadcast.
        dims = [dim if n != 1 or (full == 1 and dim in "BN") else "1" for dim, n, full in lengths]
        axes |= {"mask": mask.dtype, "mask_dims": "".join(dims)}
    sizes = {"B": B, "H": H, "Hkv": Hkv, "M": M, "N": N}
    return BuiltinCall("attention", axes, sizes, node.operands)


def _image_sizes(x: Node, layout: str) -> dict[str, Size]:
    """Returns N, C, H and W. In a blocked layout, C counts the blocks."""
    return dict(zip(layout[:4], x.shape, strict=False))


def _conv2d(node: Node, target: Target) -> BuiltinCall | None:
    (x, w, *_), (_, _, bias, residual) = node.operands, node.inputs
    layout, groups = str(node.attrs.get("layout", "NCHW")), node.attrs["groups"]
    assert isinstance(groups, int)
    axes = shortest_spelling(node.attrs, "stride", "padding", "dilation")
    axes |= {"dtype": x.dtype, "bias": bool(bias), "residual": bool(residual)}
    names = ("KH", "KW", "C", "F") if layout == "NHWC" else ("F", "C", "KH", "KW")
    sizes = _image_sizes(x, layout) | dict(zip(names, w.shape, strict=True))
    sizes["F"] = quotient(sizes["F"], groups)
    return BuiltinCall("conv2d", axes, sizes, node.operands, ["weights"])


def _pool2d(node: Node, target: Target) -> BuiltinCall | None:
    (x,) = node.operands
    axes = shortest_spelling(node.attrs, "window", "stride", "padding", "dilation")
    axes |= {"stride": None} if axes.get("stride") == axes["window"] else {}
    sizes = _image_sizes(x, str(node.attrs.get("layout", "NCHW")))
    return BuiltinCall(node.op, {"dtype": x.dtype, **axes}, sizes, [x])


# Where one of these gives None, the node gets a generated kernel.
BUILTIN_CALLS: dict[str, Callable[[Node, Target], BuiltinCall | None]] = {
    "dense": _dense,
    "dense_integer": _dense_integer,
    "dense_quantized": _dense_quantized,
    "matmul": _matmul,
    "attention": _attention,
    "conv2d": _conv2d,
    "max_pool2d": _pool2d,
    "avg_pool2d": _pool2d,
}


def builtin_call(node: Node, target: Target) -> BuiltinCall | None:
    return BUILTIN_CALLS[node.op](node, target) if node.op in BUILTIN_CALLS else None
