"""How WGSL holds each dtype.

It has nothing narrower than 32 bits, so a narrow integer is held extended, and a half as its bits.
"""

import numpy as np

from ... import dtypes, ir

TYPES = {
    **dict.fromkeys(dtypes.SIGNED, "i32"),
    **dict.fromkeys([*dtypes.UNSIGNED, *dtypes.HALVES], "u32"),
    "bool": "bool",
    "int64": "i64",
    "uint64": "u64",
    "float32": "f32",
    "float64": "f64",
}
_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}


def is_packed(dtype: str) -> bool:
    """Whether several elements share a word of device memory."""
    return dtypes.bits(dtype) < 32


def word_type(dtype: str) -> str:
    """The unsigned type that has room for it."""
    return "u64" if dtypes.bits(dtype) == 64 else "u32"


def wrapped(text: str, dtype: str) -> str:
    """An integer of the dtype's WGSL type, cut to the dtype's range."""
    if not is_packed(dtype):
        return text
    return f"extractBits({text}, 0u, {dtypes.bits(dtype)}u)"


def from_bits(word: str, dtype: str) -> str:
    """The value in the low bits of an unsigned word."""
    if dtype == "bool":
        return f"(({word} & 255u) != 0u)"
    return wrapped(word if TYPES[dtype][0] == "u" else f"bitcast<{TYPES[dtype]}>({word})", dtype)


def literal(value: float, dtype: str) -> str:
    """Always with a suffix, or WGSL would compute with it at a higher precision."""
    value, kind = ir.const(value, dtype).value, TYPES[dtype]
    if dtype == "bool":
        return "true" if value else "false"
    if dtype in dtypes.HALVES:
        return f"{bits_of(value, dtype):#x}u"
    if kind[0] == "i" and value == -(2 ** (int(kind[1:]) - 1)):
        return f"({value + 1}{_SUFFIXES[kind]} - 1{_SUFFIXES[kind]})"  # it has no literal
    text = f"{value!r}{_SUFFIXES[kind]}"
    return f"({text})" if text.startswith("-") else text


def bits_of(value: float, dtype: str) -> int:
    return int(np.array(value, dtypes.to_numpy(dtype)).view(f"u{dtypes.itemsize(dtype)}"))
