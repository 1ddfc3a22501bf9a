"""A CustomOp registers a binding with PyTorch's dispatcher, and skips that when it safely can."""

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from registry.loading import qualified_name
from registry.operator import Operator
from tensorc import ArgumentError
from tensorc.runtime import has_tangent, share_with_torch

from . import autocast, internals
from .autograd import Record, recorder
from .batching import VmapInfo, call_batched
from .binding import Binding, ForwardBinding, GradientBinding
from .internals import (
    Arguments,
    Attrs,
    Outputs,
    any_requires_grad,
    are_unregistered,
    has_function_mode,
    is_in_forward_mode,
    is_profiling,
    untraced,
)

_NAMESPACE = "autotune"
_DEVICE_KEYS = {"cpu": "CPU", "cuda": "CUDA"}

_taken_names: set[str] = set()


def torch_op(op: Operator) -> torch.library.CustomOpDef:
    """Registers an operator as a PyTorch custom op, which `torch.compile` can trace.

    Calling it again with the same operator returns the same op. It has a gradient and rules for
    autocast and `vmap`, which `register_autograd`, `register_autocast` and `register_vmap` replace.

    Args:
        op: An operator that `defop` or `jit` made.

    Returns:
        The custom op. It takes tensors by position and attrs by name.
    """
    if not isinstance(op, Operator):
        raise ArgumentError(f"torch_op takes an operator that @defop made, not {op!r}")
    share_with_torch()
    return _register(op)


torch_op.__module__ = "autotune"  # A saved model names it, and only this name is public.


@cache
def _register(op: Operator) -> "CustomOp":
    name = re.sub(r"\W|^(?=\d)", "_", qualified_name(op), flags=re.ASCII)
    custom = CustomOp(name, ForwardBinding(op))
    _ = custom.gradient  # A saved or cached graph may name it before any call has.
    return custom


class CustomOp(torch.library.CustomOpDef):  # type: ignore[misc]
    """A CustomOp is an operator or its gradient, as PyTorch sees it."""

    def __init__(self, name: str, binding: Binding) -> None:
        while name in _taken_names:
            name += "_"
        _taken_names.add(name)
        self._binding, self._warm_calls = binding, binding.warm_calls
        self._has_registered_kernel = False
        self._rivals = internals.kernel_names(_NAMESPACE, name, ["CPU", "CUDA", "AutogradCPU"])
        self._has_own_gradient = True
        self._batching_rule: Callable[..., tuple[object, object]] = self._batch
        self._cast_to: dict[str, torch.dtype] = {}

        super().__init__(_NAMESPACE, name, binding.schema, self._kernel)
        self.register_fake(binding.fake)
        self._op = getattr(getattr(torch.ops, _NAMESPACE), name).default
        self._with_formula = internals.make_autograd_impl(self._op, self)

        # `register_kernel` would wrap the kernel in checks that cost more than a warm call.
        self._kernel_library = torch.library.Library(_NAMESPACE, "FRAGMENT")
        self._kernel_library.impl(name, self._kernel, "CompositeExplicitAutograd")
        self._library = library = torch.library.Library(_NAMESPACE, "FRAGMENT")
        library.impl(name, self._vmap_kernel, "FuncTorchBatched")
        # A device's own key goes before "Autograd", which `CustomOpDef` has.
        for key in (*_DEVICE_KEYS.values(), "Meta"):
            library.impl(name, self._autograd_kernel, f"Autograd{key}", with_keyset=True)
        for device_type, key in _DEVICE_KEYS.items():
            library.impl(name, partial(self._autocast_kernel, device_type), f"Autocast{key}")
        internals.allow_overrides(library)
        self._own_name = name

    def __call__(self, /, *args: object, **attrs: object) -> object:
        if is_dynamo_compiling():
            return self._op(*args, **attrs)
        # A warm call's own checks see all else that could intercept it.
        is_watched = has_function_mode() or is_profiling() or is_in_forward_mode()
        if not is_watched and self._has_own_kernel():
            binding, is_recorded = self._binding, is_grad_enabled() and any_requires_grad(*args)
            may_skip = not is_recorded or (
                self._has_own_gradient and internals.reaches_autograd(args)
            )
            if may_skip and (outputs := self._warm_calls.run(binding.op, args, attrs)):
                return binding.result(
                    self._record(args, attrs, outputs) if is_recorded else outputs
                )
        result = self._op(*args, **attrs)
        if attrs:
            self._warm_calls.accept(attrs)
        return result

    @cached_property
    def gradient(self) -> "CustomOp":
        return CustomOp(f"{self._own_name}__backward", GradientBinding(self._binding))

    # What a user registers replaces what is ours.

    def _has_own_kernel(self) -> bool:
        """Returns whether neither `register_kernel` nor `Library.impl` has replaced a kernel."""
        return not self._has_registered_kernel and are_unregistered(self._rivals)

    def register_kernel(self, device_types: object, fn: object = None, /) -> object:
        if not self._has_registered_kernel:
            self._has_registered_kernel = True
            internals.unregister(self._kernel_library)
            super().register_kernel(None, self._kernel)  # for the other devices
        return super().register_kernel(device_types, fn)

    def register_autograd(self, backward: object, /, *, setup_context: object = None) -> None:
        super().register_autograd(backward, setup_context=setup_context)
        self._has_own_gradient = False

    def register_autocast(self, device_type: str, cast_inputs: torch.dtype) -> None:
        if device_type not in _DEVICE_KEYS:
            super().register_autocast(device_type, cast_inputs)
        self._cast_to[device_type] = cast_inputs

    def register_vmap(self, func: Callable[..., tuple[object, object]] | None = None) -> object:
        if func is None:
            return self.register_vmap
        self._batching_rule = func
        return func

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles and copies the op by reference, like a function."""
        return torch_op, (self._binding.op,)

    # The dispatcher's kernels, in the order that a call meets them

    @untraced
    def _vmap_kernel(self, /, *args: object, **attrs: object) -> object:
        level, size, randomness = internals.current_vmap()
        inner, in_dims = internals.unwrap_batched(args, level)
        with internals.without_key("FuncTorchBatched"):
            if all(dim is None for dim in in_dims):
                return self._op(*args, **attrs)
            info = VmapInfo(size, randomness)
            result, out_dims = self._batching_rule(info, in_dims, *inner, **attrs)
        return internals.wrap_batched(result, out_dims, level)

    @untraced
    def _autocast_kernel(self, device_type: str, /, *args: object, **attrs: object) -> object:
        binding, dtype = self._binding, self._cast_to.get(device_type)
        dtype = dtype or autocast.default_dtype(binding.op, binding.takes, args, device_type)
        with internals.without_key(f"Autocast{_DEVICE_KEYS[device_type]}"):
            return self._op(*autocast.cast(args, device_type, dtype) if dtype else args, **attrs)

    @untraced
    def _autograd_kernel(self, keys: object, /, *args: object, **attrs: object) -> object:
        binding = self._binding
        if is_in_forward_mode():
            _refuse_tangents(binding.op, args)
        is_recorded = is_grad_enabled() and any_requires_grad(*args)
        if is_recorded and not self._has_own_gradient:
            return self._with_formula(keys, *args, **attrs)
        outputs = self._warm_calls.run(binding.op, args, attrs) if self._has_own_kernel() else None
        if outputs is None:
            outputs = self._below_autograd(keys, args, attrs)
        return binding.result(self._record(args, attrs, outputs) if is_recorded else outputs)

    @untraced
    def _kernel(self, /, *args: object, **attrs: object) -> object:
        binding = self._binding
        outputs = self._warm_calls.run(binding.op, args, attrs) or binding.run(args, attrs)
        return binding.result(outputs)

    def _below_autograd(self, keys: object, args: Arguments, attrs: Attrs) -> Outputs:
        if self._has_own_kernel() and internals.dispatches_plainly(args):
            return self._binding.run(args, attrs)  # here, so the warm call has this thread's keys
        result = internals.call_below_autograd(self._op, keys, args, attrs)
        return result if isinstance(result, list | tuple) else (result,)

    def _batch(
        self, info: VmapInfo, in_dims: Sequence[int | None], /, *args: object, **attrs: object
    ) -> tuple[object, int]:
        # A user's kernel or formula may not suit the ranks that our rules would give it.
        is_ours = self._has_own_kernel() and self._has_own_gradient
        op = self._binding.op if is_ours else None
        return call_batched(op, self._op, info.batch_size, in_dims, args, attrs), 0

    @cached_property
    def _record(self) -> Record:
        gradient = self.gradient
        assert isinstance(gradient._binding, GradientBinding)
        return recorder(self._own_name, gradient, gradient._binding)


def _refuse_tangents(op: Operator, args: Arguments) -> None:
    """Makes a tangent an error. PyTorch's autograd kernel for a custom op drops it silently."""
    if any(isinstance(arg, torch.Tensor) and has_tangent(arg) for arg in args):
        raise NotImplementedError(
            f"{op.name} has no forward-mode derivative: detach its inputs, "
            "or call it from a torch.autograd.Function that has a jvp"
        )
