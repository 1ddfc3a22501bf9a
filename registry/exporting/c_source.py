"""entries.c holds the exported functions, and the tables that describe their kernels.

Each function hands its call to native/runtime.c. The tables are those of native/tables.h.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from tensorc import Target, dtypes
from tensorc.runtime import (
    Artifact,
    BroadcastSize,
    Dim,
    KernelLaunch,
    Param,
    Signature,
    SolveSize,
    TensorMap,
    describe_cuda_driver,
    format_shape,
    required_cuda_version,
)
from tensorc.target import required_features

from .conditions import ALWAYS
from .header import dlpack_prototype, last_arguments, typed_arguments, typed_prototype
from .layouts import Layout, packing_sizes
from .library import (
    PACKING_FORMS,
    BuiltKernel,
    DLPackEntry,
    Kernels,
    Library,
    TypedEntry,
    artifacts_in,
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
        _image_definition(image_name(artifact))
        if artifact.plan
        else f"int32_t {artifact.symbol}(const uint64_t *words);"
        for artifact in artifacts_in(kernels)
    )
    lines += [
        f"struct tensorc_target tensorc_targets[] = {_braces(*map(_target, targets), '{0}')};",
        f"const char *{library.name}_last_error(void) {{ return tensorc_last_error(); }}",
        f"void {library.name}_set_num_threads(int n) {{ tensorc_set_num_threads(n); }}",
    ]
    for entry in typed:
        lines += _entry_tables(tables[entry.symbol], entry, kernels[entry.symbol])
        lines += [_typed_function(entry, form, tables[entry.symbol]) for form in entry.functions]
    lines += [_dlpack_function(entry, tables) for entry in library.dlpack]
    for at, alias in enumerate(library.tvmop):
        name = tables[alias.typed.symbol]
        if alias.pinned:
            name = f"tensorc_pinned_{at}"
            lines += _entry_tables(name, alias.typed, kernels[alias.symbol])
        lines.append(_dlpack_function(alias.as_dlpack, {alias.typed.symbol: name}))
    return "\n".join([*lines, ""])


def _target(target: Target) -> str:
    rows = [_braces(_string(name), *numbers) for name, *numbers in required_features(target)]
    features = _array("struct tensorc_feature", [*rows, "{0}"])
    return _braces(_string(target.gpu.arch if target.gpu else target.cpu.name), features)


def _typed_function(entry: TypedEntry, form: str, table: str) -> str:
    signature = entry.variant.signature
    names = {name: f"arg{at}" for at, (_, name) in enumerate(typed_arguments(entry, form))}
    args = ["NULL"] * len(signature.params)
    for at, param in enumerate(signature.params):
        if param.shape is not None:
            args[at] = names.get(param.name, "NULL")
        elif form not in PACKING_FORMS:
            args[at] = f"&{names[param.name]}"
    sizes = [names.get(size, "0") for size in signature.sizes]
    last = {name: name for _, name in last_arguments(entry, form)}
    if packed := last.get("packed") or names.get(None):
        last["packed"] = f"(struct tensorc_packed *){packed}"
    fields = [f".{field} = {value}" for field, value in last.items()]
    request = f"&(struct tensorc_request){_braces('__func__', f'tensorc_{form}', *fields)}"
    call = f"tensorc_call_typed(&{table}, args, sizes)"
    if entry.constants or entry.is_cuda:
        kind = "packed" if entry.constants else "cuda"
        call = f"tensorc_call_{kind}(&{table}, args, sizes, {request})"
    return (
        f"{typed_prototype(entry, form, list(names.values()))} {{\n"
        f"  const void *args[] = {{{', '.join(args)}}};\n"
        f"  int64_t sizes[] = {{{', '.join(sizes) or 0}}};\n"
        f"  return {call};\n"
        "}"
    )


def _dlpack_function(entry: DLPackEntry, tables: Mapping[str, str]) -> str:
    count = entry.tensor_count
    names = [f"arg{at}" for at in range(count)]
    variants = [f"&{tables[choice.symbol]}" for choice in entry.choices]
    return (
        f"{dlpack_prototype(entry, names)} {{\n"
        f"  static const struct tensorc_variant *const variants[] = {{{', '.join(variants)}}};\n"
        f"  const DLTensor *tensors[] = {{{', '.join(names)}}};\n"
        f"  return tensorc_call_dlpack(__func__, variants, {len(variants)}, tensors, {count});\n"
        "}"
    )


def _entry_tables(name: str, entry: TypedEntry, kernels: Sequence[BuiltKernel]) -> list[str]:
    """Returns the definitions of an entry's `struct tensorc_variant`, and of its layouts."""
    signature = entry.variant.signature
    lines, rows = [], []
    by_target = groupby(kernels, lambda one: (one.target, one.artifact.target))
    for at, (_, same) in enumerate(by_target):
        own = list(same)
        if not entry.constants:
            rows += [_plain_kernel(one) for one in own]
            continue
        layout, layout_name = Layout(entry, own), f"{name}_layout_{at}"
        table = _layout_table(entry, layout, own[0].target)
        lines.append(f"static const struct tensorc_layout {layout_name} = {table};")
        rows += [_packed_kernel(entry, one, layout, layout_name) for one in own]
    passed = [*entry.sizes, *(p.name for p in signature.params if p.name in signature.sizes)]
    table = _variant_table(entry.symbol, signature, passed, rows, entry)
    return [*lines, f"static const struct tensorc_variant {name} = {table};"]


def _variant_table(
    symbol: str,
    signature: Signature,
    passed: Sequence[str],
    kernels: Sequence[str],
    entry: TypedEntry | None = None,
) -> str:
    """Returns the initializer of a `struct tensorc_variant`: an entry's, or else a stage's."""
    sizes, params = signature.sizes, signature.params
    packed_sizes = entry.packed_sizes if entry else []
    constants, flattened = (entry.constants, entry.flattened) if entry else ([], [])
    typed_steps = solving_steps(signature, [False] * len(params), passed)
    dlpack_steps = solving_steps(signature, [True] * len(params)) if entry else []
    broadcasts = [
        _braces(sizes.index(own), _dim(full, sizes)) for own, full in signature.broadcasts
    ]
    described = [
        _param(param, sizes, at in constants, at in flattened) for at, param in enumerate(params)
    ]
    lists: dict[str, tuple[str, Sequence[object]]] = {
        "params": ("struct tensorc_param", described),
        "sizes": ("char *const", [_string(name) for name in sizes]),
        "broadcasts": ("struct tensorc_broadcast", broadcasts),
        "typed_steps": ("struct tensorc_step", [_step(step, sizes) for step in typed_steps]),
        "dlpack_steps": ("struct tensorc_step", [_step(step, sizes) for step in dlpack_steps]),
        "kernels": ("struct tensorc_kernel", kernels),
        "packed_sizes": ("int", [sizes.index(name) for name in packed_sizes]),
    }
    fields = [f".symbol = {_string(symbol)}"]
    for name, (element, items) in lists.items():
        fields.append(f".{name}_count = {len(items)}, .{name} = {_array(element, items)}")
    return "{\n  " + ",\n  ".join(fields) + "\n}"


def _layout_table(entry: TypedEntry, layout: Layout, target: int) -> str:
    signature, rows = entry.variant.signature, []
    for at, part in enumerate(layout.parts):
        if isinstance(packing := part.source, int):
            source = [str(packing)]
        else:
            args = [*packing.inputs, *[0] * len(packing.sizes), ~at]
            sizes = _dims(packing_sizes(packing, signature).values(), signature.sizes)
            source = ["-1", _stage(entry.functions["pack"], packing.artifact, target, args, sizes)]
        lengths = part.when, part.unless, part.nbytes
        rows.append(_braces(*(_dim(length, signature.sizes) for length in lengths), *source))
    return _braces(f"{layout.hash}u", len(rows), _array("struct tensorc_part", rows))


def _plain_kernel(kernel: BuiltKernel) -> str:
    signature = kernel.artifact.signature
    when = _dim(kernel.when, signature.sizes)
    if not kernel.twin:
        return _kernel(kernel.artifact, kernel.target, when)
    strided = _array("bool", [int(at in kernel.strided) for at in range(len(signature.params))])
    twin = _kernel(kernel.twin, kernel.target, when, strided=strided)
    return _kernel(
        kernel.artifact, kernel.target, when, twin=f"&(const struct tensorc_kernel){twin}"
    )


def _packed_kernel(entry: TypedEntry, kernel: BuiltKernel, layout: Layout, layout_name: str) -> str:
    artifact, sizes = kernel.artifact, entry.variant.signature.sizes
    args = layout.arguments(artifact)
    stage = _stage(entry.symbol, artifact, kernel.target, args, _dims(sizes, sizes))
    when = _dim(kernel.when, sizes)
    return _kernel(artifact, kernel.target, when, layout=f"&{layout_name}", stage=stage)


def _stage(symbol: str, artifact: Artifact, target: int, args: Sequence[int], sizes: str) -> str:
    """Returns a `struct tensorc_stage`. A constant that it doesn't read counts as empty."""
    params = list(artifact.signature.params)
    for at in artifact.unread:
        params[at] = replace(params[at], shape=(0,))
    signature = replace(artifact.signature, params=tuple(params))
    kernel = _kernel(artifact, target, _dim(ALWAYS, ()))
    table = _variant_table(symbol, signature, signature.sizes, [kernel])
    return _braces(f"&(const struct tensorc_variant){table}", _array("int", args), sizes)


def _param(param: Param, sizes: Sequence[str], is_constant: bool, is_flattened: bool) -> str:
    shape = param.shape or ()
    return _braces(
        _string(param.name),
        "NULL" if param.shape is None else _string(format_shape(shape)),
        _braces(_TYPE_CODES[param.dtype.rstrip("0123456789")], dtypes.bits(param.dtype), 1),
        int(param.is_output),
        int(is_constant),
        int(is_flattened),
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


def _kernel(artifact: Artifact, target: int, when: str, **optional: str) -> str:
    return _braces(
        f"&tensorc_targets[{target}]",
        "NULL" if artifact.plan else artifact.symbol,
        _plan_table(artifact) if artifact.plan else "NULL",
        when,
        len(artifact.errors),
        _array("char *const", [_string(error) for error in artifact.errors]),
        *(f".{field} = {value}" for field, value in optional.items()),
    )


def image_name(artifact: Artifact) -> str:
    """Returns the symbol of a kernel's cubin, and the stem of the file that holds it."""
    return f"tensorc_image_{hashlib.sha256(artifact.code).hexdigest()[:32]}"


def _image_definition(name: str) -> str:
    # The assembler reads the file, which is far quicker than an array's initializer.
    lines = [".pushsection .rodata", ".balign 64", f".globl {name}", f".hidden {name}", f"{name}:"]
    lines += [f'.incbin "{name}.cubin"', ".byte 0", ".popsection"]
    text = _string("\n".join(lines))
    return f'__asm__({text});\nextern const char {name}[] __attribute__((visibility("hidden")));'


def _plan_table(artifact: Artifact) -> str:
    """Returns a pointer to a `struct tensorc_plan`."""
    plan, gpu = artifact.plan, Target(artifact.target).gpu
    assert plan and gpu
    cuda_version = required_cuda_version(artifact.code)
    signature = artifact.signature
    names = [*signature.sizes, *(param.name for param in signature.params)]
    requirements = [_braces(_dim(margin, names), error) for margin, error in plan.requirements]
    fields = _braces(
        image_name(artifact),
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
