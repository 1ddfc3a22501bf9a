"""The functions that kernels call, where WGSL lacks an operation or gives it another meaning."""

import math
import re
from functools import cache
from pathlib import Path
from string import Template

from ... import dtypes
from .scalars import TYPES, bits_of, literal, word_type

_NAME = re.compile(r"\btc_\w+")


def used_by(code: str) -> list[str]:
    """The definitions that the code needs, directly or not."""
    found: dict[str, str] = {}
    texts = [code]
    while texts:
        for name in _NAME.findall(texts.pop()):
            if name in library() and name not in found:
                found[name] = library()[name]
                texts.append(found[name])
    return list(found.values())


@cache
def library() -> dict[str, str]:
    """Each function's text, by its name. A file is filled in once for each of its dtypes."""
    texts = [_read("float32_math"), _read("float32_angles"), _read("words")]
    texts += [_filled("integers", dtype) for dtype in dtypes.INTEGERS]
    for dtype in ("float32", "float64"):
        texts.append(_filled("floats", dtype))
        texts += [_saturating_cast(dtype, to) for to in dtypes.INTEGERS]
    functions = re.finditer(r"^fn (\w+).*?^}\n", "".join(texts), re.DOTALL | re.MULTILINE)
    return {function[1]: function[0] for function in functions}


def _read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.wgsl").read_text(encoding="utf-8")


def _filled(name: str, dtype: str) -> str:
    bits = dtypes.bits(dtype)
    fields = {"D": dtype, "T": TYPES[dtype], "U": word_type(dtype), "BITS": str(bits)}
    if dtype in dtypes.FLOATS:
        fields["SIGN"] = literal(1 << bits - 1, f"uint{bits}")
        fields["INFINITY"] = literal(bits_of(math.inf, dtype), f"uint{bits}")
        fields["FRACTION"] = str(dtypes.float_info(dtype).nmant)
    return Template(_read(name)).substitute(fields)


def _saturating_cast(source: str, dtype: str) -> str:
    low, high = dtypes.integer_range(dtype)
    return (
        f"fn tc_{source}_to_{dtype}(x: {TYPES[source]}) -> {TYPES[dtype]} {{\n"
        f"  if tc_is_nan_{source}(x) {{ return {literal(0, dtype)}; }}\n"
        f"  if x <= {literal(low, source)} {{ return {literal(low, dtype)}; }}\n"
        f"  if x >= {literal(high + 1, source)} {{ return {literal(high, dtype)}; }}\n"
        f"  return {TYPES[dtype]}(x);\n"
        "}\n"
    )
