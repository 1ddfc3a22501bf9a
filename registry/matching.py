"""Finds the variant that a call's arguments mean."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from tensorc import ArgumentError, dtypes
from tensorc.runtime import devices
from tensorc.runtime.signature import Param
from tensorc.runtime.sizes import Shape

from .errors import OperatorError
from .params import describe
from .variant import Variant


class ArrayType(NamedTuple):
    """All that matching needs of an array, on whichever device."""

    dtype: str
    shape: tuple[int, ...]


def match_variant(
    variants: Sequence[Variant], inputs: Sequence[Any], outputs: Sequence[Any] | None
) -> tuple[Variant, dict[str, int]]:
    """The one variant that takes these arguments, and the sizes that they give it."""
    given = [_read(arg) for arg in (*inputs, *(outputs or ()))]
    present = {arg.dtype for arg in given if isinstance(arg, ArrayType)}

    def names_other_dtypes(variant: Variant) -> bool:
        return any(
            value in dtypes.ALL and value not in present for value in variant.params.values()
        )

    # Running a template takes time, so those that name the arguments' dtypes go first.
    wrong_shape: ArgumentError | None = None
    for unlikely in (False, True):
        found = []
        for variant in variants:
            if names_other_dtypes(variant) == unlikely and _takes(variant, given, len(inputs)):
                shapes = [_shape(arg) for arg in given] + [None] * len(variant.outputs)
                ordered = variant.in_order(shapes[: len(inputs)], shapes[len(inputs) :])
                try:
                    found.append((variant, variant.sizes_of(ordered)))
                except ArgumentError as error:
                    wrong_shape = wrong_shape or error
        if len(found) > 1:
            raise _ambiguous(found[0][0], found[1][0])
        if found:
            return found[0]
    raise wrong_shape or _no_match(variants, given, len(inputs))


def _read(arg: Any) -> Any:
    found = devices.describe(arg)
    return arg if found is None else ArrayType(found[1].name, tuple(found[2]))


def _takes(variant: Variant, given: list[Any], input_count: int) -> bool:
    params = variant.inputs + variant.outputs * (len(given) > input_count)
    if len(variant.inputs) != input_count or len(params) != len(given):
        return False
    return all(
        (param.dtype, len(param.shape)) == (arg.dtype, len(arg.shape))
        if param.shape is not None and isinstance(arg, ArrayType)
        else param.shape is None and not (isinstance(arg, ArrayType) and arg.shape)
        for param, arg in zip(params, given, strict=True)
    )


def _shape(arg: Any) -> Shape:
    if isinstance(arg, ArrayType):
        return arg.shape
    return int(arg) if isinstance(arg, Integral) else None


def _ambiguous(first: Variant, second: Variant) -> OperatorError:
    differing = {name: v for name, v in first.params.items() if second.params.get(name) != v}
    return OperatorError(
        f"{first.op}: these arguments fit both `{first}` and `{second}`; "
        f"pass {describe(differing) or 'its axes'}, or list that axis in attrs"
    )


def _no_match(variants: Sequence[Variant], given: list[Any], input_count: int) -> ArgumentError:
    def call(parts: list[str], input_count: int) -> str:
        inputs, outputs = (", ".join(side) for side in (parts[:input_count], parts[input_count:]))
        return f"({inputs}) -> {outputs}" if outputs else f"({inputs})"

    def taken(param: Param) -> str:
        return param.dtype if param.shape is None else f"{len(param.shape)}-d {param.dtype}"

    came = [
        f"{len(a.shape)}-d {a.dtype}" if isinstance(a, ArrayType) else type(a).__name__
        for a in given
    ]
    forms = dict.fromkeys(
        call([*map(taken, v.inputs + v.outputs)], len(v.inputs)) for v in variants
    )
    listed = "".join(f"\n  {form}" for form in list(forms)[:12]) + "\n  ..." * (len(forms) > 12)
    return ArgumentError(
        f"{variants[0].op} can't take {call(came, input_count)}. It takes:{listed}"
    )
