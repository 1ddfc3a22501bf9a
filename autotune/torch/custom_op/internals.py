"""These are the private parts of PyTorch's dispatcher that a custom op needs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from operator import or_
from typing import TypeAlias, TypeVar

import torch
from torch import _C
from torch._C._dynamo import eval_frame
from torch._functorch.autograd_function import unwrap_batched, wrap_batched
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch._library.autograd import make_autograd_impl
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

__all__ = ["make_autograd_impl", "unwrap_batched", "wrap_batched"]

Arguments: TypeAlias = tuple[object, ...]
Attrs: TypeAlias = Mapping[str, object]
Outputs: TypeAlias = Sequence[torch.Tensor]
_Kernel = TypeVar("_Kernel", bound=Callable[..., object])

PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter])
_PLAIN_KEYS = reduce(
    or_,
    (
        _C.DispatchKeySet(getattr(_C.DispatchKey, name))
        for name in ("CPU", "BackendSelect", "ADInplaceOrView", "AutogradCPU")
    ),
)
_AUTOGRAD = _C.DispatchKey.AutogradFunctionality

has_function_mode = _C._is_torch_function_mode_enabled
count_dispatch_modes = _C._len_torch_dispatch_stack
is_profiling = torch.autograd._profiler_enabled
# It takes `kernel_names`, and says whether `Library.impl` has registered none of them.
are_unregistered: Callable[[Sequence[str]], bool] = torch.library._impls.isdisjoint


def _any_requires_grad(*args: object) -> bool:
    for arg in args:  # noqa: SIM110 (`any` would cost each call half a microsecond)
        if isinstance(arg, torch.Tensor) and arg.requires_grad:
            return True
    return False


# PyTorch 2.4 lacks the native one.
any_requires_grad: Callable[..., bool] = getattr(_C, "_any_requires_grad", _any_requires_grad)


def is_in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def reaches_autograd(args: Arguments) -> bool:
    """Returns whether the dispatcher would give a call on this thread to its autograd kernel."""
    if not _C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD):
        for arg in args:
            if type(arg) in PLAIN_TYPES and not torch.is_inference(arg):
                return True
    return False


def dispatches_plainly(args: Arguments) -> bool:
    """Returns whether only autograd stands between a call on this thread and its CPU kernel."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if not (tensors and all(type(one) in PLAIN_TYPES and one.is_cpu for one in tensors)):
        return False
    keys = reduce(or_, map(_C._dispatch_keys, tensors), _C._dispatch_tls_local_include_set())
    others = keys - _C._dispatch_tls_local_exclude_set() - _PLAIN_KEYS
    return bool(others.highestPriorityTypeId() == _C.DispatchKey.Undefined)


def untraced(kernel: _Kernel) -> _Kernel:
    """Hides a kernel from Dynamo, which would compile it when a skipped frame calls the op."""
    if hasattr(eval_frame, "set_code_exec_strategy"):  # which costs a call nothing
        skip = eval_frame._FrameAction.SKIP
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(kernel.__code__, strategy)
        return kernel
    hidden: _Kernel = torch._disable_dynamo(kernel)
    return hidden


def without_key(name: str) -> AbstractContextManager[None]:
    """Makes calls on this thread skip a dispatch key for a while."""
    keys = _C.DispatchKeySet(getattr(_C.DispatchKey, name))
    guard: AbstractContextManager[None] = _C._ExcludeDispatchKeyGuard(keys)
    return guard


def call_below_autograd(
    op: torch._ops.OpOverload, keys: object, args: Arguments, attrs: Attrs
) -> object:
    """Continues a call that has reached its autograd kernel with these dispatch keys."""
    with _C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & _C._after_autograd_keyset, *args, **attrs)


def one_level_apply(
    name: str, forward: Callable[..., Outputs], backward: Callable[..., object]
) -> Callable[..., Outputs]:
    """Returns an autograd function's `apply`, which sees one level of `torch.func` alone.

    That is what an autograd kernel needs, since the dispatcher calls it once for each level.
    """
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    usual: torch.autograd.Function = type(name, (torch.autograd.Function,), methods)
    apply: Callable[..., Outputs] = super(torch.autograd.Function, usual).apply  # the native one
    at_one_level: _SingleLevelFunction = type(name, (_SingleLevelFunction,), methods)

    def apply_anywhere(*args: object) -> Outputs:
        if not _C._are_functorch_transforms_active():
            return apply(*args)
        with enable_single_level_autograd_function():
            outputs: Outputs = at_one_level.apply(*args)
        return outputs

    return apply_anywhere


def current_vmap() -> tuple[int, int, str]:
    """Returns the level, the batch size and the randomness of the `vmap` that is dispatching."""
    interpreter = retrieve_current_functorch_interpreter()
    return interpreter.level(), interpreter.batch_size(), interpreter.randomness()


def unregister(library: torch.library.Library) -> None:
    library._destroy()


def allow_overrides(library: torch.library.Library) -> None:
    """Lets `Library.impl` replace the kernels that a library has now, as if they were absent."""
    torch.library._impls.difference_update(library._op_impls)
    library._op_impls.clear()


def kernel_names(namespace: str, name: str, keys: Sequence[str]) -> tuple[str, ...]:
    """Returns the names by which `Library.impl` notes an op's kernels for these dispatch keys."""
    return tuple(f"{namespace}/{name}/{key}" for key in keys)


def example_value(length: int | torch.SymInt) -> int | None:
    """Returns the value that a length has while it is traced, or None if it depends on data."""
    value: int | None = length if isinstance(length, int) else length.node.hint
    return value


def assume(condition: object) -> None:
    """Makes a condition on traced lengths a fact, which the graph asserts when it runs."""
    torch._check(condition)


def is_certain(condition: object) -> bool:
    """Returns whether a condition on traced lengths is known to hold, and adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # it loads SymPy

    return bool(statically_known_true(condition))
