"""A gradient's template runs the forward's, and differentiates the compute that it returns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from registry.helpers import reduce_axes
from registry.params import Params
from registry.space import Config
from registry.template import Instance, Template
from tensorc import ArgumentError, DefinitionError, Target, dtypes, te
from tensorc.autodiff import gradients
from tensorc.frontend import Var
from tensorc.tracing import copied

SUFFIX = "_grad"  # of a gradient's name, under which its records are stored

_Argument = te.Tensor | Var


class Choices(NamedTuple):
    """Choices are the lists of names that tell one gradient of a variant from its others."""

    wanted: Sequence[str] = ()  # the inputs to differentiate, if not all the floats
    ones: Sequence[str] = ()  # the sizes, such as `M_rhs`, that are broadcast from 1
    unused: Sequence[str] = ()  # the float outputs that have no gradient


_AXES = ("wrt", "broadcast", "unused")  # that hold the choices, in records too


@dataclass(frozen=True, eq=False)
class GradientTemplate(Template):
    """A GradientTemplate has the forward's axes, and one for each of the `Choices`.

    Attributes:
        forward: The forward operator's templates.
        added_axes: The names of the choices' axes, which params leave out while they are None.
    """

    forward: tuple[Template, ...] = field(kw_only=True)
    added_axes: tuple[str, ...] = field(kw_only=True)

    def split(self, values: Params) -> tuple[dict[str, object], Choices]:
        """Returns the values that are the forward's, and the choices among the others."""
        return _split(values, self.added_axes)

    @property
    def default_attrs(self) -> Params:
        """An export takes these choices as attrs too, since the arrays' shapes can't show them."""
        wanted, _, unused = self.added_axes
        defaults = [template.default_attrs for template in reversed(self.forward)]
        return {n: x for one in defaults for n, x in one.items()} | {wanted: None, unused: None}

    def accepts(self, params: Params) -> bool:
        return True  # It is the only one.

    @property
    def functions(self) -> list[Callable[..., object]]:
        return [function for template in self.forward for function in template.functions]

    def is_for(self, kind: str) -> bool:
        return any(template.is_for(kind) for template in self.forward)

    def serves(self, target: Target) -> bool:
        return any(template.serves(target) for template in self.forward)

    def in_symbol(self, value: object) -> object:
        if isinstance(value, tuple) and all(isinstance(one, str) for one in value):
            return "_".join(value)
        return self.forward[0].in_symbol(value)


def gradient_template(forward: Sequence[Template]) -> GradientTemplate:
    """Returns the one template of the gradient of an operator with these templates."""
    templates, first = tuple(forward), forward[0]
    axes: dict[str, tuple[object, ...]] = {}
    for template in templates:
        for axis, listed in template.axes.items():
            axes[axis] = (*axes.get(axis, ()), *(x for x in listed if x not in axes.get(axis, ())))
    added = tuple(_new_name(name, axes) for name in _AXES)

    def generated(**params: object) -> list[_Argument]:
        return _backward(templates, *_split(params, added))

    # The user's module decides what is sent to workers.
    generated.__module__ = first.function.__module__
    generated.__doc__ = (
        f"Takes the inputs of `{first.op}` and then a gradient for each float output, and returns "
        "the gradient of each float input."
    )
    targets = {template.target for template in templates}
    return GradientTemplate(
        op=first.op + SUFFIX,
        name="generated",
        function=generated,
        target=first.target if len(targets) == 1 else "any",
        axes=axes | dict.fromkeys(added, (None,)),
        attrs=tuple(dict.fromkeys(attr for template in templates for attr in template.attrs)),
        attrs_valid=None,
        reference=None,
        broadcast=False,
        requires=None,
        suits=None,
        fast_math=all(template.fast_math for template in templates),
        prepare=first.prepare,
        optional=(*first.optional, *added),
        forward=templates,
        added_axes=added,
    )


def _new_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _split(values: Params, axes: Sequence[str]) -> tuple[dict[str, object], Choices]:
    rest, lists = dict(values), []
    for axis in axes:
        given = rest.pop(axis, None) or ()
        lists.append(given.split(",") if isinstance(given, str) else given)
        if not isinstance(lists[-1], list | tuple):
            raise ArgumentError(f"{axis} must list names, not {given!r}")
    return rest, Choices(*lists)


def _backward(templates: Sequence[Template], params: Params, choices: Choices) -> list[_Argument]:
    """Returns the gradient's arguments, from the first algorithm that can be differentiated."""
    target, errors = Target.current(), []
    for template in (one for one in templates if one.serves(target) and one.accepts(params)):
        plain = replace(template, function=template.plain or template.function)
        config = Config(is_fallback=True, collecting=True)
        forward = plain.run(params, target, config, compute_only=True)
        try:
            return _differentiated(forward, choices)
        except DefinitionError as error:
            errors.append(error)
    raise DefinitionError(f"{templates[0].op} has no gradient: {errors[0]}")


def _differentiated(forward: Instance, choices: Choices) -> list[_Argument]:
    """Returns the inputs, the float outputs' gradients, and the wanted inputs' gradients."""
    wanted, ones, unused = choices
    inputs: list[_Argument] = []
    outputs: list[te.Tensor] = []
    masks: dict[te.Tensor, list[bool]] = {}  # of each input's dimensions that are broadcast
    sources: list[te.Tensor] = []
    for arg, param in zip(forward.args, forward.signature.params, strict=True):
        if not param.is_output:
            inputs.append(arg)
        if not isinstance(arg, te.Tensor):
            continue
        if param.is_output:
            outputs += [arg] if arg.dtype in dtypes.FLOATS and param.name not in unused else []
            continue
        masks[arg] = [dim in ones for dim in param.shape or ()]
        if arg.dtype in dtypes.FLOATS and (not wanted or param.name in wanted):
            sources.append(arg)

    seeds = [te.placeholder(y.shape, y.dtype, f"d_{y.name}") for y in outputs]
    found = gradients(outputs, sources, seeds)
    results = [_summed(one, masks[x]) for x, one in zip(sources, found, strict=True)]
    passed = {x: _as_passed(x, mask) for x, mask in masks.items()}
    stretched = {x: _stretched(passed[x], x, mask) for x, mask in masks.items()}
    arguments = [passed[x] if isinstance(x, te.Tensor) else x for x in inputs]
    return [*arguments, *seeds, *copied(results, stretched | {seed: seed for seed in seeds})]


def _as_passed(x: te.Tensor, mask: Sequence[bool]) -> te.Tensor:
    """Returns an input with 1 for the length of each dimension that is broadcast."""
    shape = [1 if is_one else length for length, is_one in zip(x.shape, mask, strict=True)]
    return te.placeholder(shape, x.dtype, x.name) if any(mask) else x


def _stretched(passed: te.Tensor, x: te.Tensor, mask: Sequence[bool]) -> te.Tensor:
    """Returns an input as the forward's compute reads it, at its full shape."""

    def element(*index: te.Expr) -> te.Expr:
        return passed(*[0 if is_one else at for at, is_one in zip(index, mask, strict=True)])

    return te.compute(x.shape, element, f"{x.name}.broadcast") if any(mask) else x


def _summed(full: te.Tensor, mask: Sequence[bool]) -> te.Tensor:
    """Returns a gradient, added up over the dimensions along which its input is broadcast."""
    if not any(mask):
        return full
    wide = "float32" if full.dtype in dtypes.HALVES else full.dtype
    sums = reduce_axes(full, mask, te.sum, wide)

    def element(*index: te.Expr) -> te.Expr:
        kept = [at for at, is_one in zip(index, mask, strict=True) if not is_one]
        return sums(*kept).astype(full.dtype)

    return te.compute(_as_passed(full, mask).shape, element, f"{full.name}.sum")
