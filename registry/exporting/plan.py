"""Planning decides a library's targets, its entries and their symbols."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from registry.errors import OperatorError
from registry.gradients import GradientOperator
from registry.operator import Operator
from registry.params import CONSTANT, Params, describe, params_key
from registry.store import Store
from registry.template import Template
from registry.tracing import JitOperator
from registry.variant import Variant
from tensorc import ArgumentError, Target, TargetError
from tensorc.target import required_features

from .library import DLPackEntry, Library, OperatorEntries, TypedEntry
from .records import tuned_variants
from .symbols import RESERVED, check_library_name, spell, symbol

Targets: TypeAlias = str | Target | Iterable[str | Target] | None
# An operator stands for the variants that it lists. With axis values, for those that have them.
Wanted: TypeAlias = Operator | tuple[Operator, Mapping[str, object]]

BASELINE = "llvm -mcpu=x86-64"


class _Planned(NamedTuple):
    """A _Planned is a variant on one target, and the axis values that its entry is known by."""

    axes: Params
    variant: Variant
    is_named: bool = False


def plan_library(
    wanted: Sequence[Wanted],
    name: str,
    targets: Sequence[Target],
    stores: Sequence[Store] = (),
    only_tuned: bool = False,
    constant: Collection[str] = (),
) -> Library:
    """Returns entries for each variant that is wanted, and for its operator's tuned ones.

    A variant that has inputs among `constant` gets a second entry, which takes those packed.
    """
    check_library_name(name)
    named: dict[Operator, list[Params | None]] = {}
    for one in wanted:
        operator, values = one if isinstance(one, tuple) else (one, None)
        named.setdefault(operator, []).append(values)
    planned = []
    for operator, selections in named.items():
        operator.reload()
        served = [one for one in targets if any(t.serves(one) for t in operator.templates)]
        variants = [
            one
            for target in served or targets  # With none, the first one says what is wrong.
            for one in _and_constant(
                _exported_variants(operator, selections, target, stores, only_tuned), constant
            )
        ]
        if variants:
            planned.append(_entries(name, operator, variants))
        elif not only_tuned:
            why = "attrs_valid rejects it all"
            if isinstance(operator, JitOperator | GradientOperator):
                why = "call it or tune it first, or give its arrays' shapes, as in x=512x1024"
            raise OperatorError(f"{operator.name} has nothing to export: {why}")
    if not planned:
        where = " or ".join(store.name for store in stores)
        raise OperatorError(f"nothing to export: {where} has no record of these operators")
    library = Library(name, targets, planned)
    _check_constants(library, constant)
    _check_collisions(library)
    return library


def _entries(library: str, operator: Operator, variants: Sequence[_Planned]) -> OperatorEntries:
    merged: dict[object, TypedEntry] = {}
    for axes, variant, is_named in variants:
        key = variant.target.kind, params_key(axes), variant.constants
        if earlier := merged.get(key):
            merged[key] = replace(earlier, variants=(*earlier.variants, variant))
        else:
            merged[key] = replace(_typed_entry(library, axes, variant), is_named=is_named)
    typed = [entry for entry in merged.values() if not entry.is_cuda]
    groups: dict[str, list[TypedEntry]] = {}
    for entry in typed:
        if not entry.constants:
            groups.setdefault(params_key(entry.attrs), []).append(entry)
    dlpack = [
        DLPackEntry(symbol(library, operator.name, [], group[0].attrs), group)
        for group in groups.values()
    ]
    return OperatorEntries(operator, typed, dlpack, [one for one in merged.values() if one.is_cuda])


def _typed_entry(library: str, axes: Params, variant: Variant) -> TypedEntry:
    template = variant.default.template
    defaults = template.default_attrs
    attrs = _stated_attrs(axes, template)
    values = [template.in_symbol(value) for name, value in axes.items() if name not in defaults]
    if not values:  # The symbol would be the DLPack entry's.
        values = [next(p.dtype for p in variant.signature.params if p.shape is not None)]
    parts = [symbol(library, variant.op, values, attrs)]
    parts += ["constant", *map(spell, variant.constants)] if variant.constants else []
    parts += ["cuda"] if variant.target.gpu else []
    return TypedEntry("_".join(parts), library, axes, attrs, (variant,))


def _stated_attrs(axes: Params, template: Template) -> Params:
    """Returns the attrs that are off their default."""
    defaults = template.default_attrs.items()
    return {n: axes[n] for n, usual in defaults if repr(axes.get(n, usual)) != repr(usual)}


def _check_collisions(library: Library) -> None:
    owners = dict.fromkeys(RESERVED, "a word that C or C++ reserves")
    owners |= dict.fromkeys(library.symbols[-2:], "a function that every library has")
    namespaces: dict[str, str] = {}

    def claim(symbol: str, owner: str) -> None:
        if symbol in owners:
            raise OperatorError(
                f"the symbol {symbol} would be both {owners[symbol]} and {owner}; "
                "rename an operator or an axis value"
            )
        owners[symbol] = owner

    for entries in library.operators:
        op, namespace = entries.operator.name, entries.operator.namespace
        if op in namespaces:
            raise OperatorError(
                f"two operators are called {op!r}, from {namespaces[op]} and from {namespace}; "
                "export them as two libraries"
            )
        namespaces[op] = namespace
        for typed in entries.typed:
            for function in typed.functions.values():
                claim(function, f"the typed entry of {op!r} {describe(typed.axes)}".strip())
        for typed in entries.cuda:
            for function in typed.functions.values():
                claim(function, f"the CUDA entry of {op!r} {describe(typed.axes)}".strip())
        for dlpack in entries.dlpack:
            attrs = describe(dlpack.choices[0].attrs)
            claim(dlpack.symbol, f"the DLPack entry of {op!r} {attrs}".strip())


def _exported_variants(
    operator: Operator,
    selections: Sequence[Params | None],
    target: Target,
    stores: Sequence[Store],
    only_tuned: bool,
) -> list[_Planned]:
    """Returns the listed variants if None is selected, the named ones, and the other tuned ones."""
    tuned = tuned_variants(operator, target, stores)
    found = [
        _Planned(axes, one)
        for axes, one in (operator.variants(target) if None in selections else ())
        if params_key(one.params) in tuned or (not only_tuned and _is_usual(axes, one))
    ]
    for values in selections:
        found += [] if values is None else _named_variants(operator, values, target)
    known = {params_key(one.variant.params) for one in found}
    return found + [_Planned(tuned[key].axes, tuned[key]) for key in sorted(tuned.keys() - known)]


def _named_variants(operator: Operator, values: Params, target: Target) -> list[_Planned]:
    """Returns the variants with these axis values, in which "constant" lists inputs, as in tune."""
    axes = operator.templates[0].axes_in(values)
    names = () if CONSTANT in axes else values.get(CONSTANT, ())
    if not isinstance(names, list | tuple | str):
        raise ArgumentError(f"{operator.name}: constant must list inputs' names, not {names!r}")
    names = [names] if isinstance(names, str) else names
    return [
        _Planned(params, variant.with_constants(names) if names else variant, is_named=True)
        for params, variant in operator.variants(target, axes)
    ]


def _and_constant(variants: list[_Planned], constant: Collection[str]) -> list[_Planned]:
    """Returns each variant once, and then each with those of its inputs constant that are named."""
    found = {(params_key(one.axes), one.variant.constants): one for one in variants}
    for one in list(found.values()) if constant else ():
        tensors = {param.name for param in one.variant.inputs if param.shape is not None}
        if names := tensors.intersection(constant):
            packed = one.variant.with_constants(names)
            key = params_key(one.axes), packed.constants
            found.setdefault(key, one._replace(variant=packed))
    return list(found.values())


def _check_constants(library: Library, constant: Collection[str]) -> None:
    variants = [entry.variant for entry in library.typed + library.cuda]
    for name in constant:
        if not any(name in variant.constants for variant in variants):
            inputs = dict.fromkeys(
                p.name for v in variants for p in v.inputs if p.shape is not None
            )
            raise ArgumentError(
                f"no exported operator has an input {name!r} to be constant; "
                f"they have {', '.join(inputs)}"
            )


def _is_usual(axes: Params, variant: Variant) -> bool:
    """Returns False if an optional axis is combined with another, or with an attr off its default.

    So each axis that an operator gains adds to an export's time, and doesn't multiply it.
    """
    template = variant.default.template
    optional = axes.keys() & set(template.optional)
    return not optional or len(optional | _stated_attrs(axes, template).keys()) == 1


def library_targets(given: Targets) -> list[Target]:
    """Returns the CPUs and then the GPUs, each with the most capable first."""
    if given is None:
        given = ["cpu", BASELINE] if Target().cpu.arch == "x86_64" else ["cpu"]
    specs = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    targets = list(dict.fromkeys(map(Target, specs)))
    if not targets:
        raise ArgumentError("export needs at least one target")
    for target in targets:
        if target.kind not in ("cpu", "cuda"):
            raise TargetError(f"exporting for {target.kind} isn't supported; use a CPU or cuda")
        if target.emulated:
            raise TargetError("emulated CUDA code can't be exported; unset TENSORC_EMULATE")
    cpus = [target for target in targets if not target.gpu]
    if len({target.cpu.arch for target in cpus}) > 1:
        raise TargetError("a library is for x86_64 or for aarch64; export one for each")
    if len(cpus) > 1 and cpus[0].cpu.arch != "x86_64":
        raise TargetError("only an x86_64 library can choose among CPU targets; name one")
    return sorted(targets, key=_capability, reverse=True)


def _capability(target: Target) -> tuple[object, ...]:
    if target.gpu:
        return False, target.gpu.capability, str(target)
    features = len(required_features(target))
    return True, target.vector_bits, features, target.cpu.is_host, str(target)
