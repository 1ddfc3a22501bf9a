"""A scalar PTX instruction as a small function, with a twin that the emulator can run."""

from ... import ir

# The twins' parts are in ptx_twins.h.
_ROUNDED = {"add": "a + b", "sub": "a - b", "mul": "a * b", "fma": "tc_twin_fma(a, b, c)"}
_ROUNDED |= {"ex2": "exp2f(a)", "rcp": "1 / a"}
_MODES = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}


def define_instruction(call: ir.Intrinsic, qualifiers: str) -> tuple[str, str]:
    """The function's name, and its definition."""
    instruction = call.name.removeprefix("ptx.")
    name, args = f"tc_ptx_{instruction.replace('.', '_')}", "abc"[: len(call.args)]
    kind, register = ("float", "f") if call.dtype == "float32" else ("double", "d")
    places = ", ".join(f"%{at}" for at in range(len(args) + 1))
    inputs = ", ".join(f'"{register}"({arg})' for arg in args)
    return name, (
        f"{qualifiers} {kind} {name}({', '.join(f'{kind} {arg}' for arg in args)}) {{\n"
        "#ifdef TENSORC_EMULATED\n"
        f"  return {_twin(instruction, args)};\n"
        "#else\n"
        f"  {kind} d;\n"
        f'  asm("{instruction} {places};" : "={register}"(d) : {inputs});\n'
        "  return d;\n"
        "#endif\n"
        "}\n"
    )


def _twin(instruction: str, args: str) -> str:
    op, *options = instruction.split(".")
    flush = "tc_twin_flush" * ("ftz" in options)
    operands = ", ".join(f"{flush}({arg})" for arg in args)
    if op in ("max", "min"):
        return f"tc_twin_choose({int(op == 'max')}, {int('NaN' in options)}, {operands})"
    mode = _MODES.get(options[0], "FE_TONEAREST")
    compute = f"[](auto a, auto b, auto c) {{ return {_ROUNDED[op]}; }}"
    result = f"{flush}(tc_twin_rounded({mode}, {compute}, {operands}))"
    return f"tc_twin_saturate({result})" if "sat" in options else result
