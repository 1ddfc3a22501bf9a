"""The IR's operations become LLVM instructions, none of which is ever undefined."""

from collections.abc import Sequence
from functools import partial, reduce

from tensorc import dtypes, ir

from .builder import FunctionBuilder, Value, constant, register_type

_FLOAT_OPS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_INTEGER_OPS = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_FLOAT_TESTS = {"<": "olt", "<=": "ole", "==": "oeq", "!=": "une"}


def binary(code: FunctionBuilder, op: str, dtype: str, a: Value, b: Value) -> Value:
    is_signed = dtype in dtypes.SIGNED
    if dtype in dtypes.FLOATS:
        return code.binary(_FLOAT_OPS[op], a, b)
    if op in _INTEGER_OPS:
        return code.binary(_INTEGER_OPS[op], a, b)
    if op in ("min", "max"):
        return code.intrinsic(("s" if is_signed else "u") + op, a, b)
    if op in ("//", "%"):
        quotient, remainder = _divide(code, a, b, is_signed)
        return quotient if op == "//" else remainder

    top_bit = constant(dtypes.bits(dtype) - 1, a.element)
    if op == ">>" and is_signed:
        return code.binary("ashr", a, code.intrinsic("umin", b, top_bit))
    shifted = code.binary("shl" if op == "<<" else "lshr", a, b)
    return code.select(code.binary("icmp ule", b, top_bit), shifted, constant(0, a.element))


def float_extreme(code: FunctionBuilder, op: str, values: Sequence[Value]) -> Value:
    """Returns the "min" or "max" of two or three floats. As in NumPy, any NaN wins."""
    if "neon" in code.module.features:
        return reduce(partial(code.intrinsic, f"{op}imum"), values)
    # Each step is one instruction on x86, which keeps a NaN in `best` and drops one in `other`.
    best, *others = sorted(values, key=_is_number)
    for other in others:
        is_better = code.binary("fcmp ogt" if op == "max" else "fcmp olt", other, best)
        best = code.select(is_better, other, best)
    dropped = [other for other in others if not _is_number(other)]
    if not dropped:
        return best
    has_nan = code.binary("fcmp uno", dropped[0], dropped[-1])
    # A float whose bits are all set is a NaN, and an OR is cheaper than a blend.
    integer = "i32" if best.element == "float" else "i64"
    bits = code.convert("bitcast", best, integer), code.convert("sext", has_nan, integer)
    return code.convert("bitcast", code.binary("or", *bits), best.element)


def _is_number(value: Value) -> bool:
    """Returns whether a float is a constant other than NaN."""
    return value.ref.startswith("0x") and int(value.ref, 16) & ~(1 << 63) <= 0x7FF << 52


def _divide(code: FunctionBuilder, a: Value, b: Value, is_signed: bool) -> tuple[Value, Value]:
    """Returns the floored quotient and the remainder, which are 0 and 0 for a divisor of 0."""
    zero, one = constant(0, a.element), constant(1, a.element)
    # Dividing by 0 traps, and so does dividing the least integer by -1. Multiplying does for both.
    traps = code.binary("icmp eq", b, zero)
    if is_signed:
        traps = code.binary("or", traps, code.binary("icmp eq", b, constant(-1, a.element)))
    divisor = code.select(traps, one, b)
    sign = "s" if is_signed else "u"
    quotient, rest = code.binary(f"{sign}div", a, divisor), code.binary(f"{sign}rem", a, divisor)
    if is_signed:
        signs_differ = code.binary("icmp slt", code.binary("xor", rest, divisor), zero)
        rounded_up = code.binary("and", signs_differ, code.binary("icmp ne", rest, zero))
        quotient = code.binary("sub", quotient, code.convert("zext", rounded_up, a.element))
        rest = code.binary("add", rest, code.select(rounded_up, divisor, zero))
    return code.select(traps, code.binary("mul", a, b), quotient), rest


def compare(code: FunctionBuilder, op: str, dtype: str, a: Value, b: Value) -> Value:
    if dtype in dtypes.FLOATS:
        return code.binary(f"fcmp {_FLOAT_TESTS[op]}", a, b)
    sign = "s" if dtype in dtypes.SIGNED else "u"
    test = {"<": f"{sign}lt", "<=": f"{sign}le", "==": "eq", "!=": "ne"}[op]
    return code.binary(f"icmp {test}", a, b)


def cast(code: FunctionBuilder, value: Value, source: str, dtype: str) -> Value:
    """Converts a value. Of the half types, only float16 to and from float32 is left by now."""
    element = register_type(dtype)
    if dtype == "bool":
        return compare(code, "!=", source, value, constant(0, value.element))
    if source == "float16":
        return code.convert("fpext", code.convert("bitcast", value, "half"), element)
    if dtype == "float16":
        return code.convert("bitcast", code.convert("fptrunc", value, "half"), element)

    grows = source == "bool" or dtypes.bits(dtype) > dtypes.bits(source)
    if source in dtypes.FLOATS:
        if dtype in dtypes.FLOATS:
            return code.convert("fpext" if grows else "fptrunc", value, element)
        result = Value("", element, value.lanes)
        name = "fptosi" if dtype in dtypes.SIGNED else "fptoui"
        return code.pure_call(f"llvm.{name}.sat.{result.suffix}.{value.suffix}", [value], result)
    is_signed = source in dtypes.SIGNED
    if dtype in dtypes.FLOATS:
        return code.convert("sitofp" if is_signed else "uitofp", value, element)
    return code.convert(("sext" if is_signed else "zext") if grows else "trunc", value, element)


def math_function(code: FunctionBuilder, call: ir.Call, args: Sequence[Value]) -> Value:
    if call.is_instruction:
        return code.intrinsic(call.name, *args)
    name = f"{call.name}f" if call.dtype == "float32" else call.name

    def one(scalars: Sequence[Value]) -> Value:
        return code.pure_call(name, scalars, scalars[0])

    args = code.broadcast(*args)
    if args[0].lanes == 1:
        return one(args)
    return code.pack([one([code.lane(arg, at) for arg in args]) for at in range(args[0].lanes)])
