"""A tensor call repeats a checked call natively, on PyTorch's tensors and into new ones."""

import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple, TypeAlias

from .builtin_functions import METH_O, builtin_function
from .library import tensor_call_address

# As in native/tensor_call.ll.
_CALL = struct.Struct("=4Q")
_OPERAND = struct.Struct("=3q")

# A kernel's entry, which is a ctypes function, and the words that it was called with.
PackedCall: TypeAlias = tuple[Any, bytes]
# It takes a tuple of arguments, and returns the outputs, or None if it didn't run.
TensorCall: TypeAlias = Callable[[tuple[object, ...]], tuple[object, ...] | None]


class Operand(NamedTuple):
    """An Operand says where one of a kernel's parameters comes from at each call."""

    param: int
    position: int | None  # among the call's arguments, or None for an output or a temporary
    itemsize: int  # of a tensor's element, or 0 for a float
    make: Callable[..., object] | None  # allocates an output, or copies an argument


def tensor_call(
    call: PackedCall,
    checks: Sequence[Callable[[object], bool]],
    outputs: Sequence[Operand],
    inputs: Sequence[Operand],
    address_of: Callable[..., int],
) -> TensorCall:
    """Returns a native function that repeats a call if each argument passes its check.

    Args:
        call: What `Kernel.call_and_pack` returned. A word that no operand replaces stays.
        checks: A test for each argument, which must ensure the dtype, shape and strides of `call`.
        outputs: The tensors to allocate and return.
        inputs: The parameters that come from the arguments.
        address_of: Gives the address of a tensor's first element.
    """
    entry, words = call
    operands, address = [*outputs, *inputs], c_void_p.from_buffer(entry).value
    parts = [_CALL.pack(address, len(outputs), len(operands), len(words) // 8)]
    parts += [_OPERAND.pack(i, -1 if at is None else at, size) for i, at, size, _ in operands]
    tensor, makers = sys.modules["torch"].Tensor, tuple(one.make for one in operands)
    packed = b"".join([*parts, words])
    # The last item keeps the kernel's code loaded.
    state = packed, tuple(checks), makers, address_of, tensor.storage_offset, entry
    return builtin_function(b"run", tensor_call_address(), METH_O, state)
