"""This pass rewrites 16-bit float arithmetic as float32 that is rounded after each step.

Conversions that the target has no instruction for become integer operations, since the library
calls that LLVM would make are missing from many systems.
"""

from tensorc import dtypes, ir
from tensorc.lowering.loop_program import LoopProgram
from tensorc.te.expr import Expr, const
from tensorc.te.functions import if_then_else, isnan


def expand_halves(program: LoopProgram) -> LoopProgram:
    """Rewrites float16 and bfloat16 arithmetic in float32, rounding after each operation."""
    target = program.target
    has_float16_conversions = target.gpu or not target.features.isdisjoint({"f16c", "neon"})
    rounds_to_bfloat16 = target.gpu and target.gpu.capability >= ir.AMPERE

    def widen(value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Const) or (value.dtype == "float16" and has_float16_conversions):
            return ir.cast(value, "float32")
        bits = bits_as(Expr(value), "uint16").astype("uint32")
        wide = bits << 16 if value.dtype == "bfloat16" else _from_float16(bits)
        return bits_as(wide, "float32").as_node()

    def narrow(value: ir.Expr, dtype: str) -> ir.Expr:
        single = _round_to_odd(Expr(value)) if value.dtype == "float64" else Expr(value)
        single = single.astype("float32")
        if has_float16_conversions if dtype == "float16" else rounds_to_bfloat16:
            return ir.Cast(single.as_node(), dtype)
        bits = _to_bfloat16(single) if dtype == "bfloat16" else _to_float16(single)
        return bits_as(bits.astype("uint16"), dtype).as_node()

    def rule(node: ir.Node) -> ir.Node | None:
        match node:
            case ir.Cast(operand, dtype) if {operand.dtype, dtype} & set(dtypes.HALVES):
                operand = widen(operand) if operand.dtype in dtypes.HALVES else operand
                return narrow(operand, dtype) if dtype in dtypes.HALVES else ir.cast(operand, dtype)
            case ir.Compare(_, a) if a.dtype in dtypes.HALVES:
                compared: ir.Node = node.map(widen)
                return compared
            case ir.Binary() | ir.Call() if node.dtype in dtypes.HALVES:
                return narrow(node.map(widen), node.dtype)
        return None

    return program.rewrite(rule, ir.Cast, ir.Compare, ir.Binary, ir.Call)


def bits_as(value: Expr, dtype: str) -> Expr:
    assert dtypes.bits(value.dtype) == dtypes.bits(dtype)
    return Expr(ir.Reinterpret(value.as_node(), dtype))


def _from_float16(bits: Expr) -> Expr:
    shifted = (bits & 0x7FFF) << 13
    # Scaling corrects the exponent's bias, and normalises a subnormal on the way.
    finite = bits_as(bits_as(shifted, "float32") * 2.0**112, "uint32")
    magnitude = if_then_else((bits & 0x7C00).equal(0x7C00), shifted | 0x7F800000, finite)
    return magnitude | (bits & 0x8000) << 16


def _to_float16(value: Expr) -> Expr:
    bits = bits_as(value, "uint32")
    size = bits & 0x7FFFFFFF
    normal = _shift_to_even(size - (112 << 23), 13)
    # Adding 0.5 leaves a float32 with float16's subnormal spacing, so the addition rounds.
    subnormal = bits_as(abs(value) + 0.5, "uint32") - 0x3F000000
    finite = if_then_else(abs(value) < 2.0**-14, subnormal, normal)
    special = if_then_else(isnan(value), const(0x7E00, "uint32"), 0x7C00)
    return if_then_else(abs(value) < 2.0**16, finite, special) | (bits >> 16) & 0x8000


def _to_bfloat16(value: Expr) -> Expr:
    bits = bits_as(value, "uint32")
    return if_then_else(isnan(value), bits >> 16 | 0x40, _shift_to_even(bits, 16))


def _shift_to_even(bits: Expr, count: int) -> Expr:
    """Shifts right, rounding to the nearest, and a tie to the even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _round_to_odd(value: Expr) -> Expr:
    """Returns a float32 that rounds on to a half type as the float64 would have directly."""
    nearest = value.astype("float32")
    overshot = (abs(nearest) > abs(value)).astype("uint32")
    inexact = ((nearest < value) | (nearest > value)).astype("uint32")
    return bits_as((bits_as(nearest, "uint32") - overshot) | inexact, "float32")
