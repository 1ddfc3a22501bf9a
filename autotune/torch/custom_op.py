"""`torch_op` registers an operator as a PyTorch custom op."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

from autotune.workloads.literals import parse_value
from registry.loading import qualified_name
from registry.operator import Operator
from registry.params import plain
from registry.tracing import JitOperator
from registry.variant import Variant
from tensorc import ArgumentError, Target
from tensorc.runtime import from_torch, has_tangent

try:
    import torch
    from torch._library.autograd import make_autograd_impl
    from torch.autograd.function import FunctionCtx
except ModuleNotFoundError as error:
    raise ImportError(
        f"torch_op needs {error.name}: pip install '.[torch]' in a clone of op-autotune"
    ) from None

MAX_CACHED_TYPES = 1024  # signatures of one op whose output types are kept
MAX_VARIADIC_INPUTS = 32  # that a schema lists for a jit function's `*arrays`
_OutputTypes = Sequence[tuple[str, Sequence[object]]]  # each one's dtype and shape

_library = torch.library.Library("autotune", "FRAGMENT")
_taken_names: set[str] = set()


def torch_op(op: Operator) -> torch.library.CustomOpDef:
    """Registers an operator as a PyTorch custom op, which `torch.compile` can trace.

    Calling it again with the same operator returns the same op. The op has no gradient until its
    `register_autograd` gives it one.

    Args:
        op: An operator that `defop` or `jit` made.

    Returns:
        The custom op. It takes tensors by position and attrs by name.
    """
    if not isinstance(op, Operator):
        raise ArgumentError(f"torch_op takes an operator that @defop made, not {op!r}")
    return _register(op)


torch_op.__module__ = "autotune"  # A saved model names it, and only this name is public.


@cache
def _register(op: Operator) -> torch.library.CustomOpDef:
    name = re.sub(r"\W|^(?=\d)", "_", qualified_name(op), flags=re.ASCII)
    while name in _taken_names:
        name += "_"
    _taken_names.add(name)
    binding = _Binding(op)
    custom = torch.library.custom_op(
        f"autotune::{name}", binding.run, mutates_args=(), schema=binding.schema.text
    )
    custom.register_fake(binding.fake)
    custom.register_autograd(binding.backward, setup_context=_save_input_types)
    _refuse_forward_mode(custom, name, op)
    # Like a function, it is pickled and copied by reference.
    custom.__reduce_ex__ = lambda protocol: (torch_op, (op,))
    return custom


def _refuse_forward_mode(custom: torch.library.CustomOpDef, name: str, op: Operator) -> None:
    """Makes a tangent an error. PyTorch's autograd kernel for a custom op drops it silently."""
    # The public way to that kernel, `torch.library.get_kernel`, is missing from older versions.
    reverse_mode = make_autograd_impl(getattr(torch.ops.autotune, name).default, custom)

    def autograd_kernel(keyset: object, /, *args: object, **attrs: object) -> object:
        if any(isinstance(arg, torch.Tensor) and has_tangent(arg) for arg in args):
            raise NotImplementedError(
                f"{op.name} has no forward-mode derivative: detach its inputs, "
                "or call it from a torch.autograd.Function that has a jvp"
            )
        return reverse_mode(keyset, *args, **attrs)

    # A device's own key goes before "Autograd", which PyTorch's kernel has.
    for key in ("AutogradCPU", "AutogradCUDA"):
        _library.impl(name, autograd_kernel, key, with_keyset=True)


class _Binding:
    """A _Binding implements the custom op: its kernel, its fake kernel and its backward pass."""

    def __init__(self, op: Operator) -> None:
        self.op = op
        has_cpu = any(template.is_for("cpu") for template in op.templates)
        # Only shapes and dtypes are asked of it, which no device changes.
        self.target = Target("cpu" if has_cpu else op.templates[0].target.replace("gpu", "cuda"))
        variants = [variant for _, variant in op.variants(self.target)]
        self.schema = _Schema(op, variants)
        self._needs_zeros = any(variant.needs_zeros for variant in variants)
        self._cached_types = lru_cache(MAX_CACHED_TYPES)(self._output_types)

    def run(self, *args: object, **given: object) -> object:
        inputs, attrs = self._inputs(args), self.schema.attrs(given)
        if isinstance(self.op, JitOperator) and not all(map(torch.is_tensor, inputs)):
            types = self._checked_types(inputs, attrs)  # it may read a number's value
        else:  # The attrs' text is part of the key, as 1, 1.0 and True are equal.
            types = self._cached_types(tuple(map(_type_of, inputs)), repr(attrs), **attrs)
        outputs = _allocate(types, inputs)
        if self._needs_zeros:
            outputs = [tensor.zero_() for tensor in outputs]
        out = [_without_copy(tensor) for tensor in outputs]
        self.op(*map(_without_copy, inputs), out=out if len(out) > 1 else out[0], **attrs)
        return self._result(outputs)

    def fake(self, *args: object, **given: object) -> object:
        inputs = self._inputs(args)
        # An attr chooses the kernel, so a symbolic one is pinned to today's value.
        attrs = self.schema.attrs({name: _concrete(value) for name, value in given.items()})
        if isinstance(self.op, JitOperator):  # and so may a number
            inputs = list(map(_concrete, inputs))
        return self._result(_allocate(self._checked_types(inputs, attrs), inputs))

    def backward(self, ctx: FunctionCtx, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        given = grads[0] if self.schema.gives_list else grads
        grad = next(one for one in given if one is not None)
        return tuple(
            _no_gradient(grad, *input_type, self.op.name) if is_needed else None
            for is_needed, input_type in zip(ctx.needs_input_grad, ctx.input_types, strict=False)
        )

    def _inputs(self, args: Sequence[object]) -> list[object]:
        """Returns the arguments without the optional ones that are absent."""
        if not (isinstance(self.op, JitOperator) or self.op.templates[0].prepare):
            return [arg for arg in args if arg is not None]
        count = max((at + 1 for at, arg in enumerate(args) if arg is not None), default=0)
        return list(args[:count])  # each has its own place, so only the last ones can go

    def _output_types(self, keys: Sequence[object], _: str, /, **attrs: object) -> _OutputTypes:
        return self._checked_types([_example(key) for key in keys], attrs)

    def _checked_types(self, inputs: Sequence[object], attrs: Mapping[str, object]) -> _OutputTypes:
        types = self.op.output_types(inputs, attrs, self.target)
        if len(types) not in self.schema.output_counts:
            raise ArgumentError(
                f"{self.op.name} returns {len(types)} arrays, which torch_op couldn't foresee: "
                "call the operator in this way before torch_op"
            )
        return types

    def _result(self, outputs: list[torch.Tensor]) -> object:
        if self.schema.gives_list:
            return outputs
        return outputs[0] if self.schema.has_one_output else tuple(outputs)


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


def _concrete(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_concrete(part) for part in value]
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value


def _allocate(types: _OutputTypes, inputs: Sequence[object]) -> list[torch.Tensor]:
    device = next((one.device for one in inputs if isinstance(one, torch.Tensor)), None)
    return [torch.empty(shape, dtype=getattr(torch, name), device=device) for name, shape in types]


def _without_copy(arg: object) -> object:
    """Returns a tensor's own memory: on the CPU as a NumPy array, which takes the fast path."""
    if not isinstance(arg, torch.Tensor):
        return arg
    tensor = arg.detach() if arg.requires_grad else arg
    return from_torch(tensor) if tensor.is_cpu else tensor


def _save_input_types(
    ctx: FunctionCtx, inputs: Sequence[object], output: object, keyword_only_inputs: object = None
) -> None:
    ctx.input_types = [_type_of(one) for one in inputs]


def _raise_no_gradient(
    grad: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, name: str
) -> torch.Tensor:
    raise NotImplementedError(
        f"{name} has no gradient: detach its inputs, or give it one with register_autograd"
    )


# An op of its own, since `torch.compile` traces the backward pass of a model that may never run it.
_no_gradient = torch.library.custom_op(
    "autotune::_no_gradient",
    _raise_no_gradient,
    mutates_args=(),
    # An older PyTorch can't infer this from the annotations.
    schema="(Tensor grad, SymInt[] shape, ScalarType dtype, str name) -> Tensor",
)
_no_gradient.register_fake(lambda grad, shape, dtype, name: grad.new_empty(shape, dtype=dtype))


class _Schema:
    """A _Schema is the op's signature in PyTorch. Inputs that some variants lack are optional."""

    def __init__(self, op: Operator, variants: Sequence[Variant]) -> None:
        self._listed: dict[str, list[object]] = {}
        for template in op.templates:
            for name in template.attrs:
                self._listed.setdefault(name, []).extend(template.axes[name])
        self._types = {name: _schema_type(listed) for name, listed in self._listed.items()}
        counts = self.output_counts = {len(variant.outputs) for variant in variants}
        if isinstance(op, JitOperator):
            # Its variants are those of its calls so far, and there may have been none.
            counts.update(() if counts else [op.traced.guess_result_count()])
            self._types |= {n: "Scalar" for n, listed in self._listed.items() if listed == [None]}
        self.has_one_output, self.gives_list = counts == {1}, len(counts) > 1
        outputs = "Tensor[]" if self.gives_list else ", ".join(["Tensor"] * max(counts))
        attrs = [self._declaration(name) for name in self._listed]
        arguments = _jit_inputs(op, variants) if isinstance(op, JitOperator) else _inputs(variants)
        if attrs:
            arguments += ["*", *attrs]
        self.text = f"({', '.join(arguments)}) -> ({outputs})"

    def attrs(self, given: Mapping[str, object]) -> dict[str, object]:
        """Returns attrs as a call takes them, without the defaults, which PyTorch may drop."""
        attrs = {}
        for name, value in given.items():
            listed, value = self._listed[name], plain(name, value)
            if self._types[name] is None and isinstance(value, str):
                value = parse_value(value)
            elif isinstance(value, tuple) and len(value) == 1 and int in map(type, listed):
                value = value[0]
            if value != listed[0]:
                attrs[name] = value
        return attrs

    def _declaration(self, name: str) -> str:
        kind, default = self._types[name], self._listed[name][0]
        if kind is None and default is not None:
            default = str(default)
        if isinstance(default, tuple):
            default = list(default)
        spelled = json.dumps(default) if isinstance(default, str) else repr(default)
        return f"{kind or 'str'}? {name}={spelled}"


def _inputs(variants: Sequence[Variant]) -> list[str]:
    required = min(len(variant.inputs) for variant in variants)
    longest = max((variant.inputs for variant in variants), key=len)
    kinds = ["Scalar" if param.shape is None else "Tensor" for param in longest]
    return _declared(kinds, required)


def _jit_inputs(op: JitOperator, variants: Sequence[Variant]) -> list[str]:
    """An argument is a number if its annotation, its default or an earlier call says so."""
    parameters = op.traced.positional
    kinds = []
    for one in parameters:
        is_number = one.annotation in (int, float, bool, "int", "float", "bool")
        is_number |= isinstance(one.default, int | float)
        is_number |= any("[" not in variant.params.get(one.name, "[") for variant in variants)
        kinds.append("Scalar" if is_number else "Tensor")
    kinds += ["Tensor"] * MAX_VARIADIC_INPUTS if op.traced.variadic else []
    return _declared(kinds, sum(one.default is one.empty for one in parameters))


def _declared(kinds: Sequence[str], required: int) -> list[str]:
    return [
        f"{kind} input{at}" if at < required else f"{kind}? input{at}=None"
        for at, kind in enumerate(kinds)
    ]


def _schema_type(listed: Sequence[object]) -> str | None:
    """Returns PyTorch's type for an attr's values, or None if they must be passed as text."""
    values = [value for value in listed if value is not None]
    parts = {type(p) for value in values for p in (value if type(value) is tuple else [value])}
    tuples = [type(value) is tuple for value in values]
    if parts == {int}:
        return "int[]" if all(tuples) else "int[1]"  # the second takes a lone int too
    if parts and parts <= {int, float} and len(set(tuples)) == 1:
        return "float[]" if all(tuples) else "float"
    if parts in ({bool}, {str}) and not any(tuples):
        return parts.pop().__name__
    return None
