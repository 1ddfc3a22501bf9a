"""`quantize` turns weights into 4- or 8-bit levels, and `dense_quantized` multiplies by those."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from registry import autoschedule
from tensorc import ArgumentError, nn, te
from tensorc.dtypes import HALVES

from ..spec import Attrs, Inputs, OperatorSpec
from . import cpu, references
from .compute import dense_compute

DTYPES = ["float32", *HALVES]
GROUPS = [16 << doublings for doublings in range(9)]


def _is_layout(bits: object, group: object, **_: object) -> bool:
    return type(bits) is int and bits in (4, 8) and type(group) is int and group in GROUPS


def _quantize_compute(dtype: str, bits: int, group: int) -> list[te.Tensor]:
    W = te.placeholder((te.size_var("N"), te.size_var("K")), dtype, "W")
    return [W, *nn.quantize(W, bits, group)]


_QUANTIZE = OperatorSpec(
    "quantize",
    """Returns `packed, scales`: a matrix's weights as small integers, for `dense_quantized`.

    The layout is that of ONNX Runtime's `MatMulNBits`. With `groups = ceil(K / group)`, `packed` is
    uint8 of shape [N, groups, group × bits / 8], and `scales` is [N, groups] in the dtype of `w`.
    A weight is near `(level - 2 ** (bits - 1)) * scale`. All the levels are used, so a scale may
    be negative. With 4 bits, it is the one of least squared error among eight candidates.

    Args:
        w: The N×K weights, in float32, float16 or bfloat16.
        bits: 4, the default, or 8.
        group: How many weights of a row share a scale: a power of two from 16 to 4096. By default
            32.
        out: The two arrays to write to. By default new ones are returned.
    """,
    _quantize_compute,
    references.quantize,
    axes={"dtype": DTYPES, "bits": [4, 8], "group": [32]},
    attrs=["bits", "group"],
    attrs_valid=_is_layout,
)
quantize = _QUANTIZE.add_algorithm("generated", "any", autoschedule)


def _is_valid(activations: object, zeros: object, bias: object, **axes: object) -> bool:
    kinds = activations in ("float", "int8") and zeros in (None, "packed", "float")
    return kinds and type(bias) is bool and _is_layout(**axes)


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    """In a call `zeros` and `bias` are arrays or None. As attrs, they say which there are."""
    are_attrs = type(attrs.get("bias")) is bool and isinstance(attrs.get("zeros", 0), str | None)
    if len(inputs) < 3 or are_attrs:
        return inputs, attrs
    names = ["zeros", "bias", "bits", "activations"]
    if len(inputs) > 3 + len(names):
        raise ArgumentError(f"dense_quantized takes at most 7 arguments, not {len(inputs)}")
    named = dict(zip(names, inputs[3:], strict=False))
    if twice := named.keys() & attrs.keys():
        raise ArgumentError(f"dense_quantized: {min(twice)} is given by position and by name")
    named |= attrs
    zeros, bias = named.get("zeros"), named.get("bias")
    for name, array in (("zeros", zeros), ("bias", bias)):
        if array is not None and not hasattr(array, "shape"):
            raise ArgumentError(f"dense_quantized: {name} is an array or None, not {array!r}")
    kind = "packed" if str(getattr(zeros, "dtype", "")).endswith("int8") else "float"
    named |= {"zeros": None if zeros is None else kind, "bias": bias is not None}

    shape: Sequence[int] = getattr(inputs[1], "shape", ())
    bits = named.get("bits", 4)
    if len(shape) == 3 and bits in (4, 8):
        named.setdefault("group", int(shape[2]) * (2 if bits == 4 else 1))
    return [*inputs[:3], *(array for array in (zeros, bias) if array is not None)], named


def _suits_unpacked(M: int, constant: Sequence[str] = (), **_: object) -> bool:
    return "packed" not in constant and cpu.suits_few_rows(M)


_DENSE = OperatorSpec(
    "dense_quantized",
    """Returns `x @ w.T + bias`, where `w = (level - zero) * scale`, as `MatMulNBits` does.

    Args:
        x: An array of shape `[..., K]`, in float32, float16 or bfloat16. Its leading dimensions
            together count as M.
        packed: The levels, as `quantize` returns them: uint8 of shape [N, groups, bytes].
        scales: The scales, of shape [N, groups], in the dtype of `x`.
        zeros: The zero points, or None for `2 ** (bits - 1)`. They are either shaped and typed as
            the scales, or uint8 in which each row's are packed as levels are. Where a workload is
            given by its sizes, it is None, "float" or "packed".
        bias: N values in the dtype of `x`, or None. Where a workload is given by its sizes, it is
            True or False.
        bits: 4, the default, or 8.
        activations: "float", the default, or "int8", which first rounds each group of `x` to
            multiples of its largest magnitude over 127.
        group: A power of two from 16 to 4096. A call finds it from the shape of `packed`.
        out: The `[..., N]` array to write to. By default a new one is returned.
    """,
    dense_compute,
    references.dense_quantized,
    axes={
        "dtype": DTYPES,
        "zeros": [None],
        "bias": [False, True],
        "bits": [4, 8],
        "activations": ["float", "int8"],
        "group": [32],
    },
    attrs=["zeros", "bias", "bits", "activations", "group"],
    attrs_valid=_is_valid,
    prepare=_prepare,
    leading=lambda attrs: [0],
    # Rounding `x` has no useful derivative, so gradients pass straight through it.
    plain=lambda dense: replace(dense, activations="float").plain(),
)
dense_quantized = _DENSE.add_algorithm("tiles", "cpu", cpu.schedule_tiles)
_DENSE.add_algorithm("few_rows", "cpu", cpu.schedule_few_rows, suits=_suits_unpacked)
_add_constant = partial(_DENSE.add_algorithm, target="cpu", constant=["packed"])
_add_constant("constant_tiles", schedule=partial(cpu.schedule_tiles, is_constant=True))
_add_constant(
    "constant_few_rows",
    schedule=partial(cpu.schedule_few_rows, is_constant=True),
    suits=cpu.suits_few_rows,
)
_DENSE.add_algorithm("generated", "gpu", lambda dense: autoschedule(dense.plain()))
