"""A binding runs an operator, or its gradient, on the arguments that PyTorch's dispatcher gives."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import torch

from registry.gradients import GradientOperator, grad
from registry.gradients.arguments import is_float_array
from registry.operator import Operator
from registry.tracing import JitOperator
from registry.warm_calls import CallCache
from tensorc import ArgumentError, DefinitionError, Target, dtypes

from . import unbacked
from .internals import Arguments, Attrs, Outputs
from .schema import Schema, schema_text
from .unbacked import OutputTypes
from .warm_calls import WarmCalls, as_operand, native_call

MAX_CACHED_TYPES = 1024  # signatures of one op whose output types are kept
MAX_ARGUMENTS = 64  # that PyTorch allows a schema


class NoGradientError(DefinitionError, NotImplementedError):
    """A NoGradientError says that a backward pass has reached what can't be differentiated."""


class Binding:
    """A Binding is what a custom op computes.

    Attributes:
        op: The operator that it runs.
        inputs: The declaration of each positional argument.
        attrs: The declaration of each keyword argument.
        max_outputs: The most tensors that a call returns.
        order: How many times the user's operator has been differentiated.
    """

    op: Operator
    inputs: Sequence[str]
    attrs: Sequence[str]
    max_outputs: int
    order: int
    needs_zeros = False
    _returns: str  # as a schema spells it

    def __init__(self) -> None:
        self.warm_calls = WarmCalls(self._normalized)

    @property
    def schema(self) -> str:
        return schema_text(self.inputs, self.attrs, self._returns)

    def run(self, args: Arguments, given: Attrs) -> Outputs:
        """Makes a call that isn't warm, and makes it warm if it can be."""
        cache = self.op.current_cache()
        outputs = _allocate(self._run_types(args, given), args)
        if self.needs_zeros:
            outputs = [tensor.zero_() for tensor in outputs]
        operands, out = tuple(map(as_operand, args)), list(map(as_operand, outputs))
        inputs, attrs = self.arguments(operands, given)
        # Only now, as a process's first tensor may have changed the thread count.
        if (key := self.warm_calls.key(args, given)) is None:
            self.op(*inputs, out=out if len(out) > 1 else out[0], **attrs)
        elif call := self.op.call_repeatably(inputs, out, attrs):
            pairs = list(zip(args, operands, strict=True)), list(zip(outputs, out, strict=True))
            if native := native_call(call, *pairs):
                cache.add_tensor_call(key, native)
        return outputs

    def fake(self, /, *args: object, **given: object) -> object:
        return self.result(_allocate(self.output_types(args, given), args))

    def result(self, outputs: Outputs) -> object:
        """Returns the outputs in the form that the schema declares."""
        if self._returns == "Tensor":
            return outputs[0]
        return list(outputs) if self._returns == "Tensor[]" else tuple(outputs)

    def arguments(self, args: Arguments, given: Attrs) -> tuple[list[object], dict[str, object]]:
        """Returns the inputs and the attrs that the operator takes for these."""
        raise NotImplementedError

    def output_types(self, args: Arguments, given: Attrs) -> OutputTypes:
        """Returns each output's dtype and shape. The arguments may be symbolic."""
        raise NotImplementedError

    def in_order(self, places: list[int]) -> list[int]:
        """Sorts some rising positions among the arguments as `arguments` orders those."""
        return places

    def takes(self, floats: frozenset[torch.dtype]) -> bool:
        """Returns whether the floats of one call may have just these dtypes."""
        return True

    def _run_types(self, args: Arguments, given: Attrs) -> OutputTypes:
        return self.output_types(args, given)

    def _normalized(self, given: Attrs) -> Attrs | None:
        """Returns the one spelling of some attrs, or None if they aren't all plain attrs."""
        raise NotImplementedError


class ForwardBinding(Binding):
    """A ForwardBinding runs the operator that was given to `torch_op`."""

    order = 0

    def __init__(self, op: Operator) -> None:
        super().__init__()
        has_cpu = any(template.is_for("cpu") for template in op.templates)
        # Only shapes and dtypes are asked of it, which no device changes.
        self._target = Target("cpu" if has_cpu else op.templates[0].target.replace("gpu", "cuda"))
        variants = [variant for _, variant in op.variants(self._target)]
        self.op, self._schema = op, Schema(op, variants)
        self.inputs, self.attrs = self._schema.inputs, self._schema.declared_attrs
        self._returns, self.max_outputs = self._schema.outputs, max(self._schema.output_counts)
        self.needs_zeros = any(variant.needs_zeros for variant in variants)
        self._float_dtypes = {
            frozenset(
                getattr(torch, p.dtype)
                for p in variant.inputs
                if p.shape is not None and p.dtype in dtypes.FLOATS
            )
            for variant in variants
        }
        self._cached_types = lru_cache(MAX_CACHED_TYPES)(self._types_for_keys)

    def arguments(self, args: Arguments, given: Attrs) -> tuple[list[object], dict[str, object]]:
        attrs = self._schema.attrs(given)
        if not (isinstance(self.op, JitOperator) or self.op.templates[0].prepare):
            return [arg for arg in args if arg is not None], attrs
        count = max((at + 1 for at, arg in enumerate(args) if arg is not None), default=0)
        return list(args[:count]), attrs  # each has its own place, so only the last ones can go

    def output_types(self, args: Arguments, given: Attrs) -> OutputTypes:
        # An attr chooses the kernel, so a symbolic one is pinned to today's value.
        inputs, attrs = self.arguments(args, {name: _concrete(x) for name, x in given.items()})
        if isinstance(self.op, JitOperator):  # and so may a number
            inputs = [x if unbacked.depends_on_data(x) else _concrete(x) for x in inputs]
        if any(map(unbacked.depends_on_data, inputs)):
            return unbacked.output_types(inputs, lambda others: self._checked_types(others, attrs))
        return self._checked_types(inputs, attrs)

    def takes(self, floats: frozenset[torch.dtype]) -> bool:
        return isinstance(self.op, JitOperator) or floats in self._float_dtypes

    def _run_types(self, args: Arguments, given: Attrs) -> OutputTypes:
        inputs, attrs = self.arguments(args, given)
        if isinstance(self.op, JitOperator) and not all(map(torch.is_tensor, inputs)):
            return self._checked_types(inputs, attrs)  # it may read a number's value
        # The attrs' text is part of the key, as 1, 1.0 and True are equal.
        keys = tuple(map(_type_of, inputs))
        return self._cached_types(keys, repr(attrs), self.op.current_cache(), **attrs)

    def _types_for_keys(
        self, keys: Sequence[object], _: str, __: CallCache, /, **attrs: object
    ) -> OutputTypes:
        return self._checked_types([_example(key) for key in keys], attrs)

    def _checked_types(self, inputs: Sequence[object], attrs: Mapping[str, object]) -> OutputTypes:
        types = self.op.output_types(inputs, attrs, self._target)
        if len(types) not in self._schema.output_counts:
            raise ArgumentError(
                f"{self.op.name} returns {len(types)} arrays, which torch_op couldn't foresee: "
                "call the operator in this way before torch_op"
            )
        return types

    def _normalized(self, given: Attrs) -> Attrs | None:
        if all(self._schema.lists(name) and _is_plain(x) for name, x in given.items()):
            return self._schema.attrs(given)
        return None


class GradientBinding(Binding):
    """A GradientBinding runs the gradient of another binding's operator.

    It takes a gradient or None for each output that the other can have, and then the other's
    arguments. Two more attrs say which of those to differentiate, and how many outputs there were.
    """

    _returns = "Tensor[]"

    def __init__(self, forward: Binding) -> None:
        super().__init__()
        self.op = backward = grad(forward.op)
        assert isinstance(backward, GradientOperator)
        self._forward, self._selector = forward, backward.selector
        self.order = order = forward.order + 1
        self._wanted, self._outputs = f"_wanted{order}", f"_outputs{order}"
        self.attrs = [*forward.attrs, f"int[] {self._wanted}", f"int {self._outputs}"]
        room = MAX_ARGUMENTS - len(forward.inputs) - len(self.attrs)
        # A function of `*arrays` may not fit. Half of the room is then left for the next order.
        self.gradient_count = forward.max_outputs if forward.max_outputs <= room else room // 2
        gradients = [f"Tensor? _gradient{order}_{at}" for at in range(self.gradient_count)]
        self.inputs = [*gradients, *forward.inputs]
        self.max_outputs = sum(one.startswith("Tensor") for one in forward.inputs)

    def own_attrs(self, wanted: Sequence[int], output_count: int) -> Attrs:
        """Returns the attrs that ask for some arguments' gradients, given in `result_order`."""
        if output_count > self.gradient_count:
            raise NoGradientError(
                f"{self._forward.op.name} has {output_count} outputs, and PyTorch's schemas leave "
                f"room for the gradients of only {self.gradient_count}"
            )
        return {self._wanted: tuple(wanted), self._outputs: output_count}

    def result_order(self, places: list[int]) -> list[int]:
        """Sorts rising positions among the other's arguments as their gradients are returned."""
        return self._forward.in_order(places)

    def in_order(self, places: list[int]) -> list[int]:
        count = self.gradient_count
        own = self._forward.in_order([at - count for at in places if at >= count])
        return [at + count for at in own] + [at for at in places if at < count]

    def run(self, args: Arguments, given: Attrs) -> Outputs:
        try:
            return super().run(args, given)
        except DefinitionError as error:
            raise NoGradientError(
                f"{error}\nDetach the op's inputs, or give it a formula with register_autograd"
            ) from None

    def arguments(self, args: Arguments, given: Attrs) -> tuple[list[object], dict[str, object]]:
        (wanted, count, others), own = self._split(given), args[self.gradient_count :]
        inputs, attrs = self._forward.arguments(own, others)
        floats = self.result_order([at for at, arg in enumerate(own) if is_float_array(arg)])
        return [*inputs, *args[:count]], {**attrs, self._selector: tuple(map(floats.index, wanted))}

    def output_types(self, args: Arguments, given: Attrs) -> OutputTypes:
        """Asks nothing of the operator, so a model compiles even if its backward pass can't run."""
        own: Sequence[torch.Tensor] = args[self.gradient_count :]
        tensors = [own[at] for at in self._split(given)[0]]
        return [(str(one.dtype).removeprefix("torch."), one.shape) for one in tensors]

    def _normalized(self, given: Attrs) -> Attrs | None:
        wanted, count, others = self._split(given)
        attrs = self._forward._normalized(others)
        return None if attrs is None else {**attrs, **self.own_attrs(wanted, count)}

    def _split(self, given: Attrs) -> tuple[Sequence[int], int, Attrs]:
        """Returns the values of its own two attrs, and the other's attrs."""
        others = dict(given)
        wanted, count = others.pop(self._wanted), others.pop(self._outputs)
        assert isinstance(wanted, list | tuple) and isinstance(count, int)
        return wanted, count, others


def _type_of(arg: object) -> object:
    """Returns all of an argument that the outputs' types can depend on."""
    if isinstance(arg, torch.Tensor):
        return arg.shape, arg.dtype
    return arg if type(arg) is int else type(arg)  # an integer may be a size


def _example(key: object) -> object:
    """Returns an argument with no data, of which `_type_of` gives this key."""
    if isinstance(key, tuple):
        return torch.empty(key[0], dtype=key[1], device="meta")
    return key() if isinstance(key, type) else key


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _concrete(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_concrete(part) for part in value]
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value


def _allocate(types: OutputTypes, args: Arguments) -> list[torch.Tensor]:
    device = next((one.device for one in args if isinstance(one, torch.Tensor)), None)
    return [torch.empty(shape, dtype=getattr(torch, name), device=device) for name, shape in types]
