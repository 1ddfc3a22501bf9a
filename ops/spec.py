"""A built-in operator is one `OperatorSpec`, and one call of `add_algorithm` for each template."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from registry import defop
from registry.operator import Operator
from tensorc import Target, te
from tensorc.frontend import PrimFunc

from .schedules import Scheduled

Array: TypeAlias = NDArray[np.generic]  # what a reference takes and returns
Inputs: TypeAlias = Sequence[object]
Attrs: TypeAlias = Mapping[str, object]
# A predicate takes axes or sizes by name, and ignores those that it doesn't need with `**_`.
Predicate: TypeAlias = Callable[..., bool]

# What a template returns. Tensors that come alone get a generated schedule.
_Result: TypeAlias = Scheduled | PrimFunc | list[te.Tensor]
_Compute = TypeVar("_Compute")


@dataclass(frozen=True)
class OperatorSpec(Generic[_Compute]):
    """An OperatorSpec holds what all the algorithms of an operator share.

    `compute` takes the axes and describes the work, for any algorithm to schedule. `doc` is the
    operator's docstring. `plain` gives that work as plain computes, for `grad` to differentiate.
    The other fields are `defop`'s arguments and options.

    What it defines is always a built-in, in the namespace `ops`. Other operators use `defop`.
    """

    name: str
    doc: str
    compute: Callable[..., _Compute]
    reference: Callable[..., object]
    axes: Mapping[str, Sequence[object]]  # their order is that of the exported symbols' names
    attrs: Sequence[str] = ()
    attrs_valid: Predicate = lambda **_: True
    auto_broadcast: bool = False
    broadcast: Sequence[str] = ()
    leading: Callable[[Attrs], Sequence[int]] | None = None
    optional: Sequence[str] = ()
    prepare: Callable[[Inputs, object, Attrs], tuple[Inputs, Attrs]] | None = None
    plain: Callable[[_Compute], list[te.Tensor]] | None = None

    def add_algorithm(
        self,
        name: str,
        target: str,
        schedule: Callable[[_Compute], _Result],
        *,
        suits: Predicate | None = None,
        takes: Predicate = lambda **_: True,
        requires: Callable[[Target], bool] | None = None,
        constant: Sequence[str] = (),
        **only: Sequence[object],
    ) -> Operator:
        """Registers the template `schedule(compute(**axes))`, and returns the operator.

        An untuned call runs the first algorithm that suits its shape, or else the first with no
        `suits`. One that names its back end goes before one for any "gpu".

        Args:
            name: The template's name. It keys stored records, so renaming it needs an alias in
                `registry/store/aliases.py`.
            target: "cpu", "gpu", "any" or a GPU back end.
            schedule: Declares the algorithm's knobs and schedules the compute.
            suits: Says whether it is worth trying for these sizes and axes.
            takes: Says whether it takes these axes' values, where `only` can't.
            requires: Says whether a target can run it.
            constant: The inputs that it needs to be constants. It then goes before the others. It
                packs them in root stages, whose layout must not depend on knobs or other inputs.
            **only: The values that it takes of an axis, if not all, as in `dtype=["float32"]`.
        """

        def template(**axes: object) -> _Result:
            return schedule(self.compute(**axes))

        def attrs_valid(**axes: object) -> bool:
            is_valid = self.attrs_valid(**axes) and takes(**axes)
            return is_valid and all(axes[axis] in only[axis] for axis in only)

        template.__name__, template.__doc__ = name, self.doc
        options: dict[str, object] = {"prepare": self.prepare, "requires": requires}
        options |= {"optional": self.optional, "constant": constant, "leading": self.leading}
        if self.broadcast:
            options["broadcast"] = self.broadcast
        if plain := self.plain:
            options["plain"] = lambda **axes: plain(self.compute(**axes))
        if suits:
            options["suits"] = lambda values: suits(**values)
        return defop(
            self.name,
            target,
            auto_broadcast=self.auto_broadcast,
            attrs=self.attrs,
            attrs_valid=attrs_valid,
            reference=self.reference,
            options=options,
            **self.axes,
        )(template)


def activated(y: NDArray[np.floating], activation: str | None) -> NDArray[np.floating]:
    """Applies one of `tensorc.nn.ACTIVATIONS`, for a reference."""
    match activation:
        case "relu" | "relu6":
            y = np.clip(y, 0, 6 if activation == "relu6" else np.inf)
        case "hard_swish":
            y = y * np.clip(y + 3, 0, 6) / 6
        case "gelu":
            y = y * (1 + np.vectorize(math.erf, "d")(y * math.sqrt(0.5))) / 2
        case "gelu_tanh":
            y = y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2
        case "silu":
            y = y * np.exp(-np.logaddexp(0, -y))
        case "quick_gelu":
            y = y * np.exp(-np.logaddexp(0, -1.702 * y))
    return y


def pairwise_sum(x: Array, axes: Sequence[int]) -> Array:
    """Sums for a reference, keeping the dimensions. NumPy drifts along any axis but the last."""
    moved = np.ascontiguousarray(np.moveaxis(x, axes, range(-len(axes), 0)))
    return np.expand_dims(moved.sum(tuple(range(-len(axes), 0))), tuple(axes))
