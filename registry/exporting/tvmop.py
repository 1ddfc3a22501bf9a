"""MXNet's tvmop knows operators by its own symbols and a knob file, which an export can add."""

import json
from collections.abc import Iterator
from dataclasses import replace
from inspect import signature

from registry.errors import OperatorError
from registry.params import describe
from registry.selection import Choice
from registry.space import ConfigSpace

from .library import Library, TvmopEntry, TypedEntry

KNOB_FILE = "tvmop.conf"
MAX_CONFIGS = 256  # of one variant, since each is compiled


def with_tvmop_entries(library: Library) -> Library:
    entries, taken = [], set(library.symbols)
    for typed in _plain_entries(library):
        for entry in _entries(typed):
            what = f"{typed.variant.op!r} {describe(typed.axes)}".strip()
            if not (entry.symbol.isascii() and entry.symbol.isidentifier()):
                raise OperatorError(f"tvmop's name for {what} is no C identifier: {entry.symbol}")
            if entry.symbol in taken:
                raise OperatorError(
                    f"tvmop's name for {what} is another entry's too: {entry.symbol}; "
                    "list in attrs the axes that dtypes and ranks can't tell apart"
                )
            taken.add(entry.symbol)
            entries.append(entry)
    return replace(library, tvmop=entries)


def knob_file_text(library: Library) -> str:
    """Returns tvmop.conf. As in tvmop, variants that share a stem share the last one's space."""
    spaces = {
        _stem(typed): _space(typed) for typed in _plain_entries(library) if _has_indices(typed)
    }
    items = []
    for stem, space in spaces.items():
        listed = {
            name: [knob.entity(at).to_json() for at in range(len(knob))]
            for name, knob in space.knobs.items()
        }
        first = [[name, "ot", values[0]] for name, values in listed.items()]
        every = [[name, "ot", values] for name, values in listed.items()]
        items.append([stem, {"e": first, "s": every}])
    return json.dumps(items) + "\n"


def _plain_entries(library: Library) -> list[TypedEntry]:
    return [typed for typed in library.typed if not typed.constants]


def _entries(typed: TypedEntry) -> Iterator[TvmopEntry]:
    variant, stem = typed.variant, _stem(typed)
    params = variant.signature.params
    types = "".join(f"{p.dtype}_{len(p.shape)}" for p in params if p.shape is not None)
    yield TvmopEntry(f"{stem}{types}", typed)
    if not _has_indices(typed):
        return
    yield TvmopEntry(f"{stem}fallback{types}", typed, Choice(variant.default))
    space = _space(typed)
    if space.size > MAX_CONFIGS:
        raise OperatorError(
            f"tvmop's names need a kernel for each config, and {variant} has {space.size:,}; "
            f"the limit is {MAX_CONFIGS}"
        )
    for index in filter(space.is_allowed, range(space.size)):
        candidate = replace(variant.default, values=space.get(index).to_dict())
        yield TvmopEntry(f"{stem}index_{index}{types}", typed, Choice(candidate))


def _stem(typed: TypedEntry) -> str:
    template = typed.variant.default.template
    stated = [name for name in template.attrs if name in typed.axes]
    return template.op + "".join(f"{name}_{typed.axes[name]}" for name in stated)


def _has_indices(typed: TypedEntry) -> bool:
    """Returns whether tvmop gives each config a symbol, as when a template takes `fallback`."""
    return "fallback" in signature(typed.variant.default.template.function).parameters


def _space(typed: TypedEntry) -> ConfigSpace:
    return typed.variant.space(typed.variant.default.template, {})
