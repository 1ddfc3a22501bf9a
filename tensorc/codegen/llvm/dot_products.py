"""A `PackedDot` becomes the CPU's own dot products, in a way that never saturates."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorc import ir

from .builder import FunctionBuilder, Value, constant

# `pmaddubsw` and `paddw` have 16 bits. With signed bytes down to -128, they hold the sums of
# pairs of products as long as the largest unsigned bytes of all their words add up to this.
MAX_BYTES_IN_INT16 = 128

# By lanes: the feature that it needs, and the intrinsic.
_PMADDWD = {
    4: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    8: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}
_PMADDUBSW = {
    4: ("sse4.1", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    8: ("avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
}
_SDOT = {4: ("dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8")}
_USDOT = {4: ("i8mm", "llvm.aarch64.neon.usdot.v4i32.v16i8")}


class UnsignedDot(NamedTuple):
    """An UnsignedDot is the words of a dot product of unsigned bytes with signed ones."""

    unsigned: Value
    signed: Value
    largest: int  # of the unsigned bytes
    share: int  # how much of `MAX_BYTES_IN_INT16` it takes

    @classmethod
    def of(cls, dot: ir.PackedDot, unsigned: Value, signed: Value) -> "UnsignedDot":
        largest = largest_byte(dot.a)
        share = MAX_BYTES_IN_INT16 // dot.terms if isinstance(dot, ir.ShortDot) else largest
        return cls(unsigned, signed, largest, share)


def is_unsigned_dot(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.PackedDot) and expr.a.dtype == "uint32"


def split_sum(expr: ir.Expr) -> tuple[ir.Expr, list[ir.PackedDot]]:
    """Returns the start of a sum such as `start + dot + dot`, and its unsigned dot products."""
    dots: list[ir.Expr] = []
    while isinstance(expr, ir.Binary) and expr.op == "+" and is_unsigned_dot(expr.b):
        dots.insert(0, expr.b)
        expr = expr.a
    if is_unsigned_dot(expr):
        dots.insert(0, expr)
        expr = ir.const(0, "int32")
    return expr, [dot for dot in dots if isinstance(dot, ir.PackedDot)]


def largest_byte(word: ir.Expr) -> int:
    """Returns a bound on a word's unsigned bytes, which only a mask can lower."""
    if isinstance(word, ir.Const):
        return max(int(word.value).to_bytes(4))
    if isinstance(word, ir.Binary) and word.op == "&":
        masks = [side for side in (word.a, word.b) if isinstance(side, ir.Const)]
        return min(map(largest_byte, masks), default=255)
    return 255


def signed_dot(code: FunctionBuilder, a: Value, b: Value, group: int) -> Value | None:
    """Emits `pmaddwd` or `sdot`, which LLVM fuses with an addition, or returns None."""
    a, b = code.broadcast(a, b)
    if not (name := _find(code, _PMADDWD if group == 2 else _SDOT, a.lanes)):
        return None
    if group == 2:
        a = code.bitcast(a, "i16", a.lanes * 2)
        b = code.bitcast(b, "i8" if b.element == "i16" else "i16", a.lanes)
        return _pmaddwd(code, a, code.convert("sext", b, "i16"))
    return _accumulate(code, name, a._replace(ref="zeroinitializer"), a, b)


def add_unsigned_dots(
    code: FunctionBuilder, total: Value, dots: Sequence[UnsignedDot]
) -> Value | None:
    """Adds dot products to a total, or returns None if the CPU has no instruction for them."""
    lanes = max(value.lanes for dot in dots for value in (total, dot.unsigned, dot.signed))
    total = code.splat(total, lanes)
    dots = [UnsignedDot(code.splat(a, lanes), code.splat(b, lanes), *rest) for a, b, *rest in dots]
    if name := _vpdpbusd(code, lanes) or _find(code, _USDOT, lanes):
        for a, b, _, _ in dots:
            total = _accumulate(code, name, total, a, b)
    elif name := _find(code, _SDOT, lanes):
        top_bits = code.splat(constant(0x80808080, "i32"), lanes)
        for a, b, largest, _ in dots:
            if largest > 127:  # Flipping a byte's top bit takes 128 from it, which is put back.
                lost = _accumulate(code, name, total._replace(ref="zeroinitializer"), top_bits, b)
                total, a = code.binary("sub", total, lost), code.binary("xor", a, top_bits)
            total = _accumulate(code, name, total, a, b)
    elif _find(code, _PMADDWD, lanes):
        for part in _x86_products(code, dots, lanes):
            total = code.binary("add", total, part)
    else:
        return None
    return total


def _x86_products(code: FunctionBuilder, dots: Sequence[UnsignedDot], lanes: int) -> list[Value]:
    """Returns vectors that add up to the dot products. Small bytes are first added in int16."""
    name, parts = _find(code, _PMADDUBSW, lanes), list[Value]()
    ones, room = code.splat(constant(1, "i16"), lanes * 2), -1
    pairs: list[Value] = []
    for a, b, _, share in dots:
        if not name or share > MAX_BYTES_IN_INT16:
            parts += _widened_products(code, a, b)
            continue
        pair = code.pure_call(name, [code.bitcast(x, "i8", lanes * 4) for x in (a, b)], ones)
        if share <= room:
            pairs[-1], room = code.binary("add", pairs[-1], pair), room - share
        else:
            pairs, room = [*pairs, pair], MAX_BYTES_IN_INT16 - share
    return [*parts, *(_pmaddwd(code, pair, ones) for pair in pairs)]


def _widened_products(code: FunctionBuilder, a: Value, b: Value) -> list[Value]:
    """Returns the dot products of the even bytes and of the odd ones, each widened to int16."""
    a, b = (code.bitcast(word, "i16", word.lanes * 2) for word in (a, b))
    eight = constant(8, "i16")
    even_a, odd_a = code.binary("and", a, constant(255, "i16")), code.binary("lshr", a, eight)
    even_b, odd_b = (code.binary("ashr", x, eight) for x in (code.binary("shl", b, eight), b))
    return [_pmaddwd(code, even_a, even_b), _pmaddwd(code, odd_a, odd_b)]


def _pmaddwd(code: FunctionBuilder, a: Value, b: Value) -> Value:
    return code.pure_call(_PMADDWD[a.lanes // 2][1], [a, b], Value("", "i32", a.lanes // 2))


def _accumulate(code: FunctionBuilder, name: str, total: Value, a: Value, b: Value) -> Value:
    # LLVM reads `vpdpbusd` of words in every version, and of bytes only from 22.
    operands = [x if "x86" in name else code.bitcast(x, "i8", x.lanes * 4) for x in (a, b)]
    return code.pure_call(name, [total, *operands], total)


def _vpdpbusd(code: FunctionBuilder, lanes: int) -> str | None:
    features = code.module.features
    has_narrow = "avxvnni" in features or {"avx512vnni", "avx512vl"} <= features
    has_it = {4: has_narrow, 8: has_narrow, 16: "avx512vnni" in features}.get(lanes)
    return f"llvm.x86.avx512.vpdpbusd.{lanes * 32}" if has_it else None


def _find(code: FunctionBuilder, table: dict[int, tuple[str, str]], lanes: int) -> str | None:
    feature, name = table.get(lanes, ("", ""))
    return name if feature in code.module.features else None
