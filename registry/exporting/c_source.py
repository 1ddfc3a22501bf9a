"""entries.c holds the exported functions, and the tables that describe their kernels.

Each function hands its call to native/runtime.c. The tables are those of native/tables.h.
"""

from collections.abc import Iterable, Mapping, Sequence

from tensorc import Target, dtypes
from tensorc.runtime import (
    BroadcastSize,
    Dim,
    KernelLaunch,
    Param,
    SolveSize,
    TensorMap,
    describe_cuda_driver,
    format_shape,
    required_cuda_version,
)
from tensorc.target import required_features

from .header import dlpack_prototype, typed_prototype
from .library import (
    CUDA_FORMS,
    BuiltKernel,
    DLPackEntry,
    Kernels,
    Library,
    TypedEntry,
    solving_steps,
)

_TYPE_CODES = {
    "int": "kDLInt",
    "uint": "kDLUInt",
    "float": "kDLFloat",
    "bfloat": "kDLBfloat",
    "bool": "kDLBool",
}
_OPERATORS = {"+": "+", "*": "*", "//": "/", "%": "%", "min": "<", "max": ">"}


def entries_text(library: Library, kernels: Kernels) -> str:
    typed, targets = library.typed + library.cuda, library.targets
    tables = {entry.symbol: f"tensorc_variant_{at}" for at, entry in enumerate(typed)}
    # With the public header, the compiler proves that it declares what is defined here.
    lines = ['#include "tables.h"', f'#include "../{library.name}.h"']
    lines += dict.fromkeys(
        _image_definition(image_name(kernel))
        if kernel.artifact.plan
        else f"int32_t {kernel.artifact.symbol}(const uint64_t *words);"
        for built in kernels.values()
        for kernel in built
    )
    lines += [
        f"struct tensorc_target tensorc_targets[] = {_braces(*map(_target, targets), '{0}')};",
        f"const char *{library.name}_last_error(void) {{ return tensorc_last_error(); }}",
        f"void {library.name}_set_num_threads(int n) {{ tensorc_set_num_threads(n); }}",
    ]
    for entry in typed:
        table = _variant_table(entry, kernels[entry.symbol], targets)
        lines.append(f"static const struct tensorc_variant {tables[entry.symbol]} = {table};")
        lines += [_typed_function(entry, form, tables[entry.symbol]) for form in entry.functions]
    lines += [_dlpack_function(entry, tables) for entry in library.dlpack]
    for at, alias in enumerate(library.tvmop):
        name = tables[alias.typed.symbol]
        if alias.pinned:
            name = f"tensorc_pinned_{at}"
            table = _variant_table(alias.typed, kernels[alias.symbol], targets)
            lines.append(f"static const struct tensorc_variant {name} = {table};")
        lines.append(_dlpack_function(alias.as_dlpack, {alias.typed.symbol: name}))
    return "\n".join([*lines, ""])


def _target(target: Target) -> str:
    rows = [_braces(_string(name), *numbers) for name, *numbers in required_features(target)]
    features = _array("struct tensorc_feature", [*rows, "{0}"])
    return _braces(_string(target.gpu.arch if target.gpu else target.cpu.name), features)


def _typed_function(entry: TypedEntry, form: str, table: str) -> str:
    signature = entry.variant.signature
    passed = [*(param.name for param in signature.params), *entry.sizes]
    names = {name: f"arg{at}" for at, name in enumerate(passed)}
    args = [f"&{names[p.name]}" if p.shape is None else names[p.name] for p in signature.params]
    sizes = [names.get(size, "0") for size in signature.sizes]
    call = f"tensorc_call_typed(&{table}, args, sizes)"
    if entry.is_cuda:
        last = [f".{name} = {name}" for _, name in CUDA_FORMS[form]]
        request = _braces("__func__", f"tensorc_{form}", *last)
        call = f"tensorc_call_cuda(&{table}, args, sizes, &(struct tensorc_request){request})"
    return (
        f"{typed_prototype(entry, form, list(names.values()))} {{\n"
        f"  const void *args[] = {{{', '.join(args)}}};\n"
        f"  int64_t sizes[] = {{{', '.join(sizes) or 0}}};\n"
        f"  return {call};\n"
        "}"
    )


def _dlpack_function(entry: DLPackEntry, tables: Mapping[str, str]) -> str:
    count = max(len(choice.variant.signature.params) for choice in entry.choices)
    names = [f"arg{at}" for at in range(count)]
    variants = [f"&{tables[choice.symbol]}" for choice in entry.choices]
    return (
        f"{dlpack_prototype(entry, names)} {{\n"
        f"  static const struct tensorc_variant *const variants[] = {{{', '.join(variants)}}};\n"
        f"  const DLTensor *tensors[] = {{{', '.join(names)}}};\n"
        f"  return tensorc_call_dlpack(__func__, variants, {len(variants)}, tensors, {count});\n"
        "}"
    )


def _variant_table(
    entry: TypedEntry, kernels: Sequence[BuiltKernel], targets: Sequence[Target]
) -> str:
    """Returns the initializer of a `struct tensorc_variant`."""
    signature = entry.variant.signature
    sizes, params = signature.sizes, signature.params
    passed = [*entry.sizes, *(param.name for param in params if param.name in sizes)]
    typed_steps = solving_steps(signature, [False] * len(params), passed)
    dlpack_steps = solving_steps(signature, [True] * len(params))
    broadcasts = [
        _braces(sizes.index(own), _dim(full, sizes)) for own, full in signature.broadcasts
    ]
    lists = {
        "params": ("struct tensorc_param", [_param(param, sizes) for param in params]),
        "sizes": ("char *const", [_string(name) for name in sizes]),
        "broadcasts": ("struct tensorc_broadcast", broadcasts),
        "typed_steps": ("struct tensorc_step", [_step(step, sizes) for step in typed_steps]),
        "dlpack_steps": ("struct tensorc_step", [_step(step, sizes) for step in dlpack_steps]),
        "kernels": ("struct tensorc_kernel", [_kernel(one, sizes, targets) for one in kernels]),
    }
    fields = [f".symbol = {_string(entry.symbol)}"]
    for name, (element, items) in lists.items():
        fields.append(f".{name}_count = {len(items)}, .{name} = {_array(element, items)}")
    return "{\n  " + ",\n  ".join(fields) + "\n}"


def _param(param: Param, sizes: Sequence[str]) -> str:
    shape = param.shape or ()
    return _braces(
        _string(param.name),
        "NULL" if param.shape is None else _string(format_shape(shape)),
        _braces(_TYPE_CODES[param.dtype.rstrip("0123456789")], dtypes.bits(param.dtype), 1),
        int(param.is_output),
        len(shape),
        _dims(shape, sizes),
        sizes.index(param.name) if param.name in sizes else -1,
    )


def _step(step: SolveSize | BroadcastSize, sizes: Sequence[str]) -> str:
    size = sizes.index(step.size)
    if isinstance(step, BroadcastSize):
        return _braces(f".size = {size}", ".param = -1")
    axis = -1 if step.length.axis is None else step.length.axis
    return _braces(size, step.length.param, axis, _dim(step.scale, sizes), _dim(step.offset, sizes))


def _kernel(kernel: BuiltKernel, sizes: Sequence[str], targets: Sequence[Target]) -> str:
    target = targets[kernel.target]
    errors = kernel.artifact.errors
    return _braces(
        f"&tensorc_targets[{kernel.target}]",
        "NULL" if target.gpu else kernel.artifact.symbol,
        _plan_table(kernel) if target.gpu else "NULL",
        _dim(kernel.when, sizes),
        len(errors),
        _array("char *const", [_string(error) for error in errors]),
    )


def image_name(kernel: BuiltKernel) -> str:
    """Returns the symbol of a kernel's cubin, and the stem of the file that holds it."""
    return f"tensorc_image_{kernel.code_hash}"


def _image_definition(name: str) -> str:
    # The assembler reads the file, which is far quicker than an array's initializer.
    lines = [".pushsection .rodata", ".balign 64", f".globl {name}", f".hidden {name}", f"{name}:"]
    lines += [f'.incbin "{name}.cubin"', ".byte 0", ".popsection"]
    text = _string("\n".join(lines))
    return f'__asm__({text});\nextern const char {name}[] __attribute__((visibility("hidden")));'


def _plan_table(kernel: BuiltKernel) -> str:
    """Returns a pointer to a `struct tensorc_plan`."""
    plan, gpu = kernel.artifact.plan, Target(kernel.artifact.target).gpu
    assert plan and gpu
    cuda_version = required_cuda_version(kernel.artifact.code)
    signature = kernel.artifact.signature
    names = [*signature.sizes, *(param.name for param in signature.params)]
    requirements = [_braces(_dim(margin, names), error) for margin, error in plan.requirements]
    fields = _braces(
        image_name(kernel),
        gpu.capability,
        plan.shared_bytes,
        cuda_version,
        _string(describe_cuda_driver(cuda_version)),
        _braces(*gpu.max_grid),
        len(plan.launches),
        len(plan.temporaries),
        len(requirements),
        _array("struct tensorc_launch", [_launch(launch, names) for launch in plan.launches]),
        _dims(plan.temporaries, names),
        _array("struct tensorc_requirement", requirements),
        int(plan.has_status),
    )
    return f"&(const struct tensorc_plan){fields}"


def _launch(launch: KernelLaunch, names: Sequence[str]) -> str:
    maps = [_tensor_map(one, names) for one in launch.tensor_maps]
    return _braces(
        _string(launch.symbol),
        _braces(*(_dim(length, names) for length in launch.grid)),
        _braces(*launch.block),
        launch.shared_bytes,
        len(launch.args),
        len(maps),
        _array("int", [slot for slot, _ in launch.args]),
        _array("struct tensorc_tensor_map", maps),
    )


def _tensor_map(tensor_map: TensorMap, names: Sequence[str]) -> str:
    return _braces(
        tensor_map.slot,
        dtypes.itemsize(tensor_map.dtype),
        tensor_map.swizzle_bytes,
        len(tensor_map.shape),
        _dims(tensor_map.shape[::-1], names),
        _array("uint32_t", tensor_map.box[::-1]),
    )


def _dim(length: Dim, sizes: Sequence[str]) -> str:
    if isinstance(length, tuple):
        return _braces(f"'{_OPERATORS[length[0]]}'", 0, _dims(length[1:], sizes))
    if isinstance(length, str):
        return _braces("'s'", sizes.index(length), "NULL")
    return _braces("'c'", length, "NULL")


def _dims(lengths: Iterable[Dim], sizes: Sequence[str]) -> str:
    return _array("struct tensorc_dim", [_dim(length, sizes) for length in lengths])


def _string(text: str) -> str:
    """Returns a literal for a user's text, which must never become code."""

    def escape(byte: int) -> str:
        is_plain = 32 <= byte < 127 and chr(byte) not in '"\\?'  # ? can start a trigraph
        return chr(byte) if is_plain else f"\\{byte:03o}"

    return f'"{"".join(map(escape, text.encode(errors="backslashreplace")))}"'


def _array(element: str, items: Sequence[object]) -> str:
    return f"(const {element}[]){_braces(*items)}" if items else "NULL"


def _braces(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
