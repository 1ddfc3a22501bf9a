"""PTX instructions are wrapped in C functions, which also run under the emulator."""

from tensorc import ir

_WGMMA_TYPES = {"float16": "f32.f16.f16", "bfloat16": "f32.bf16.bf16", "int8": "s32.s8.s8"}
# What the emulator computes in place of an instruction. The rest is in ptx_twins.h.
_ROUNDED = {"add": "a + b", "sub": "a - b", "mul": "a * b", "fma": "tc_twin_fma(a, b, c)"}
_ROUNDED |= {"ex2": "exp2f(a)", "rcp": "1 / a"}
_ROUNDING_MODES = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}


def define_wgmma(wgmma: ir.WarpgroupMma, qualifiers: str) -> tuple[str, str]:
    """Returns the name and the definition of the function for one shape of `wgmma`.

    The instruction names every register, so a C++ template can't spell it.
    """
    dtype, columns = wgmma.a.corner.dtype, wgmma.columns
    transposed = int(wgmma.a.is_transposed), int(wgmma.b.is_transposed)
    name = f"tc_wgmma_product_{dtype}_{columns}_{transposed[0]}{transposed[1]}"
    count, is_integer = columns // 2, dtype == "int8"
    kind, register, k = ("int", "r", 32) if is_integer else ("float", "f", 16)
    operands = ",".join(f"%{at}" for at in range(count))
    # The first 1 accumulates, and the other two leave the operands' signs alone.
    options = "1" if is_integer else f"1, 1, 1, {transposed[0]}, {transposed[1]}"
    outputs = ", ".join(f'"+{register}"(sums[{at}])' for at in range(count))
    return name, (
        f"{qualifiers} void {name}({kind} *sums, "
        "const void *a, int a_panel, const void *b, int b_panel) {\n"
        "  auto left = tc_wgmma_tile(a, a_panel), right = tc_wgmma_tile(b, b_panel);\n"
        "#ifdef TENSORC_EMULATED\n"
        f"  tc_start_product({{TC_MMA_{dtype.upper()}, {columns}, sums, "
        f"{{left, {transposed[0]}}}, {{right, {transposed[1]}}}}});\n"
        "#else\n"
        f'  asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k{k}.{_WGMMA_TYPES[dtype]} "\n'
        f'    "{{{operands}}}, %{count}, %{count + 1}, {options};"\n'
        f'    : {outputs}\n    : "l"(left), "l"(right) : "memory");\n'
        "#endif\n"
        "}\n"
    )


def define_instruction(call: ir.Intrinsic, qualifiers: str) -> tuple[str, str]:
    """Returns the name and the definition of the function for a `T.ptx` instruction."""
    instruction = call.name.removeprefix("ptx.")
    name, args = f"tc_ptx_{instruction.replace('.', '_')}", "abc"[: len(call.args)]
    kind, register = ("float", "f") if call.dtype == "float32" else ("double", "d")
    operands = ", ".join(f"%{at}" for at in range(len(args) + 1))
    inputs = ", ".join(f'"{register}"({arg})' for arg in args)
    return name, (
        f"{qualifiers} {kind} {name}({', '.join(f'{kind} {arg}' for arg in args)}) {{\n"
        "#ifdef TENSORC_EMULATED\n"
        f"  return {_emulation(instruction, args)};\n"
        "#else\n"
        f"  {kind} d;\n"
        f'  asm("{instruction} {operands};" : "={register}"(d) : {inputs});\n'
        "  return d;\n"
        "#endif\n"
        "}\n"
    )


def _emulation(instruction: str, args: str) -> str:
    op, *options = instruction.split(".")
    flush = "tc_twin_flush" if "ftz" in options else ""
    operands = ", ".join(f"{flush}({arg})" for arg in args)
    if op in ("max", "min"):
        return f"tc_twin_choose({int(op == 'max')}, {int('NaN' in options)}, {operands})"
    mode = _ROUNDING_MODES.get(options[0], "FE_TONEAREST")
    compute = f"[](auto a, auto b, auto c) {{ return {_ROUNDED[op]}; }}"
    result = f"{flush}(tc_twin_rounded({mode}, {compute}, {operands}))"
    return f"tc_twin_saturate({result})" if "sat" in options else result
