"""NAME.h declares the entries, with prototypes that the C source and the manifest repeat."""

import re
from collections.abc import Sequence
from importlib import resources
from string import Template

from registry.params import describe
from tensorc import dtypes
from tensorc.runtime import Param, format_shape

from .library import (
    CUDA_FORMS,
    PACKING_FORMS,
    DLPackEntry,
    Kernels,
    Library,
    TypedEntry,
    needs_status,
)
from .symbols import parameter_names

_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
_C_TYPES |= dict.fromkeys(dtypes.HALVES, "uint16_t")


def native_files(package: str = __package__) -> dict[str, str]:
    """Returns the text of each C file in a package's `native`, in the order of their names."""
    files = {file.name: file for file in (resources.files(package) / "native").iterdir()}
    return {name: files[name].read_text("utf-8") for name in sorted(files) if files[name].is_file()}


def header_text(library: Library, kernels: Kernels) -> str:
    lines = []
    for entries in library.operators:
        for dlpack in entries.dlpack:
            title = f"{entries.operator.name} {describe(dlpack.choices[0].attrs)}".strip()
            lines += [c_comment(title), f"{dlpack_prototype(dlpack)};"]
            for typed in dlpack.choices:
                lines += _declaration(typed)
            lines.append("")
        for typed in [*(one for one in entries.typed if one.constants), *entries.cuda]:
            note = "; needs a status" if needs_status(kernels[typed.symbol]) else ""
            lines += [*_declaration(typed, note), ""]
    if library.tvmop:
        lines.append(c_comment("tvmop's names"))
        lines += [f"{dlpack_prototype(entry.as_dlpack)};" for entry in library.tvmop]
    native = native_files()
    return Template(native["library.h"]).substitute(
        name=library.name, dlpack_types=native["dlpack_types.h"], entries="\n".join(lines)
    )


def typed_prototype(
    entry: TypedEntry, form: str = "plain", names: Sequence[str] | None = None
) -> str:
    passed, last = typed_arguments(entry, form), last_arguments(entry, form)
    own = [name for _, name in last]
    wanted = [name or "packed" for _, name in passed]
    names = names or parameter_names([*own, *wanted])[len(own) :]  # The first keep their names.
    return _prototype(entry.functions[form], [one for one, _ in passed + last], [*names, *own])


def typed_arguments(entry: TypedEntry, form: str) -> list[tuple[str, str | None]]:
    """Returns the type and name of a function's arguments and sizes. None names what is packed."""
    params, constants = entry.variant.signature.params, entry.constants
    passed: list[tuple[str, str | None]] = []
    for at, param in enumerate(params):
        if (form == "pack") if at in constants else form not in PACKING_FORMS:
            passed.append((_declared_type(param), param.name))
        elif [at] == constants[:1] and form not in PACKING_FORMS:
            passed.append((f"const struct {entry.library}_packed *", None))
    sizes = entry.packed_sizes if form in PACKING_FORMS else entry.sizes
    return [*passed, *(("int64_t ", size) for size in sizes)]


def last_arguments(entry: TypedEntry, form: str) -> list[tuple[str, str]]:
    """Returns the type and name of what a function takes after its sizes."""
    if form == "packed_size":
        return [("size_t *", "bytes")]
    if form == "pack":
        return [(f"struct {entry.library}_packed *", "packed"), *last_arguments(entry, "plain")]
    return CUDA_FORMS[form] if entry.is_cuda else []


def dlpack_prototype(entry: DLPackEntry, names: Sequence[str] | None = None) -> str:
    """Returns a prototype with the longest variant's parameters. A scalar is a 0-d tensor."""
    lists = [choice.variant.signature.params for choice in entry.choices]
    written = {at for params in lists for at, param in enumerate(params) if param.is_output}
    longest = max(lists, key=len)
    types = ["DLTensor *" if at in written else "const DLTensor *" for at in range(len(longest))]
    return _prototype(entry.symbol, types, names or parameter_names(p.name for p in longest))


def _declaration(entry: TypedEntry, note: str = "") -> list[str]:
    shapes = ", ".join(map(_describe, entry.variant.signature.params))
    prototypes = [f"{typed_prototype(entry, form)};" for form in entry.functions]
    return [c_comment(shapes + note), *prototypes]


def _prototype(symbol: str, types: Sequence[str], names: Sequence[str]) -> str:
    params = [declared + name for declared, name in zip(types, names, strict=True)]
    return f"int {symbol}({', '.join(params)})"


def _declared_type(param: Param) -> str:
    c_type = _C_TYPES.get(param.dtype, f"{param.dtype}_t")
    if param.shape is None:
        return f"{c_type} "
    return f"{c_type} *" if param.is_output else f"const {c_type} *"


def c_comment(text: str) -> str:
    """Returns a comment that holds a user's text, which must never become code."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    # A space splits whatever could close the comment, open another, or be a trigraph.
    return "/* " + re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) + " */"


def _describe(param: Param) -> str:
    shape = "" if param.shape is None else f" {format_shape(param.shape)}"
    return f"{param.name}: {param.dtype}{shape}"
