"""`grad` wraps a gradient's template in an operator that follows its forward operator."""

from collections.abc import Callable, Sequence

from registry.dispatch import Call
from registry.errors import OperatorError
from registry.operator import Operator
from registry.params import Params
from registry.template import Template
from tensorc import Target
from tensorc.support import COMPILE_LOCK

from .dispatch import GradientDispatcher
from .template import gradient_template


def grad(op: Operator) -> Operator:
    """Returns an operator's backward pass, which is an operator with a generated schedule.

    It takes the inputs of `op`, then a gradient for each float output, and the attrs of `op`. It
    returns the gradient of each float array among the inputs: one array, or a tuple of them. Its
    name is that of `op` and then `_grad`. Its first call raises `DefinitionError`, with the name of
    the stage, if `op` computes in a way that can't be differentiated.

    Args:
        op: An operator that `defop`, `jit` or `grad` made. Each has one gradient operator.

    Raises:
        OperatorError: If `op` isn't an operator.
    """
    if not isinstance(op, Operator):
        raise OperatorError(f"grad takes an operator that @defop or @jit made, not {op!r}")
    with COMPILE_LOCK:
        if op._gradient is None:
            op._gradient = GradientOperator(op)
    return op._gradient


class GradientOperator(Operator):
    """A GradientOperator is the backward pass of another operator.

    Attributes:
        forward: The operator that it differentiates.
    """

    _dispatcher: GradientDispatcher

    def __init__(self, forward: Operator) -> None:
        self.forward = forward
        self._called: dict[str, Params] = {}  # which outlive a dispatcher, for `variants`
        super().__init__(forward.namespace, [gradient_template(forward.templates)])

    @property
    def selector(self) -> str:
        """This keyword asks a call for only some results, by their positions among them all."""
        return self._dispatcher.selector

    def output_types(
        self, inputs: Sequence[object], attrs: Params, target: Target
    ) -> list[tuple[str, list[int]]]:
        self._refresh()
        return self._dispatcher.output_types(Call(inputs, None, attrs), target)

    def is_shape(self, name: str) -> bool:
        return self.forward.is_shape(name)

    def add(self, template: Template) -> None:
        raise OperatorError(f"{self.name} is generated, and takes no other template")

    def _new_dispatcher(self) -> GradientDispatcher:
        template = gradient_template(self.forward.templates)  # which may have gained one
        self.templates = [template]
        return GradientDispatcher(self.namespace, template, self.forward._dispatcher, self._called)

    def _refresh(self) -> None:
        self.forward._refresh()
        if self._dispatcher.forward is not self.forward._dispatcher:
            super()._reset()

    def _reset(self) -> None:
        self.forward._reset()
        super()._reset()

    def _accept_side_effects(self) -> None:
        self.forward._accept_side_effects()

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return grad, (self.forward,)

    def _reduce_by_value(self) -> object:
        return NotImplemented


grad.__module__ = "registry"  # A pickle names it, and only this name is public.
