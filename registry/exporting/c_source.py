"""entries.c holds the exported functions, and the tables that describe their kernels.

Each function hands its call to native/runtime.c. The tables are those of native/tables.h.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from tensorc.runtime import (
    Artifact,
)

from .c_tables import (
    braces,
    c_array,
    c_dim,
    c_dims,
    common_definitions,
    kernel_table,
    variant_table,
)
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
)


def entries_text(library: Library, kernels: Kernels) -> str:
    typed = library.typed + library.cuda
    tables = {entry.symbol: f"tensorc_variant_{at}" for at, entry in enumerate(typed)}
    # With the public header, the compiler proves that it declares what is defined here.
    lines = ['#include "tables.h"', f'#include "../{library.name}.h"']
    lines += common_definitions(library, artifacts_in(kernels))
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
    request = f"&(struct tensorc_request){braces('__func__', f'tensorc_{form}', *fields)}"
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
    table = variant_table(entry.symbol, signature, passed, rows, entry)
    return [*lines, f"static const struct tensorc_variant {name} = {table};"]


def _layout_table(entry: TypedEntry, layout: Layout, target: int) -> str:
    signature, rows = entry.variant.signature, []
    for at, part in enumerate(layout.parts):
        if isinstance(packing := part.source, int):
            source = [str(packing)]
        else:
            args = [*packing.inputs, *[0] * len(packing.sizes), ~at]
            sizes = c_dims(packing_sizes(packing, signature).values(), signature.sizes)
            source = ["-1", _stage(entry.functions["pack"], packing.artifact, target, args, sizes)]
        lengths = part.when, part.unless, part.nbytes
        rows.append(braces(*(c_dim(length, signature.sizes) for length in lengths), *source))
    return braces(f"{layout.hash}u", len(rows), c_array("struct tensorc_part", rows))


def _plain_kernel(kernel: BuiltKernel) -> str:
    signature = kernel.artifact.signature
    when = c_dim(kernel.when, signature.sizes)
    if not kernel.twin:
        return kernel_table(kernel.artifact, kernel.target, when)
    strided = c_array("bool", [int(at in kernel.strided) for at in range(len(signature.params))])
    twin = kernel_table(kernel.twin, kernel.target, when, strided=strided)
    return kernel_table(
        kernel.artifact, kernel.target, when, twin=f"&(const struct tensorc_kernel){twin}"
    )


def _packed_kernel(entry: TypedEntry, kernel: BuiltKernel, layout: Layout, layout_name: str) -> str:
    artifact, sizes = kernel.artifact, entry.variant.signature.sizes
    args = layout.arguments(artifact)
    stage = _stage(entry.symbol, artifact, kernel.target, args, c_dims(sizes, sizes))
    when = c_dim(kernel.when, sizes)
    return kernel_table(artifact, kernel.target, when, layout=f"&{layout_name}", stage=stage)


def _stage(symbol: str, artifact: Artifact, target: int, args: Sequence[int], sizes: str) -> str:
    """Returns a `struct tensorc_stage`. A constant that it doesn't read counts as empty."""
    params = list(artifact.signature.params)
    for at in artifact.unread:
        params[at] = replace(params[at], shape=(0,))
    signature = replace(artifact.signature, params=tuple(params))
    kernel = kernel_table(artifact, target, c_dim(ALWAYS, ()))
    table = variant_table(symbol, signature, signature.sizes, [kernel])
    return braces(f"&(const struct tensorc_variant){table}", c_array("int", args), sizes)
