"""These read and make tensors at the least cost, which takes private functions of PyTorch's."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TypeAlias

import torch
from torch._C._dynamo import guards

Tensors: TypeAlias = tuple[torch.Tensor, ...]

# It takes a shape, strides and a dtype.
empty_on_cpu: Callable[..., torch.Tensor] = guards._empty_strided_cpu
storage_address: Callable[[torch.Tensor], int] = torch._C._data_address


def _address_in_storage(tensor: torch.Tensor) -> int:
    if not tensor.numel():
        return 0
    return int(storage_address(tensor) + tensor.storage_offset() * tensor.itemsize)


# PyTorch takes `data_ptr` for a write, which would make a watched parameter look changed.
address_to_read: Callable[[torch.Tensor], int] = getattr(
    torch.Tensor, "const_data_ptr", _address_in_storage
)


def layout_guard(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Returns a native test that its arguments are like these, of which it keeps none alive.

    It compares types, dtypes, devices, shapes, strides and such bits as that of a lazy negation.
    It also fails for tensors that are alike: if one is given twice, or in another inference mode.
    """
    guard = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = guard.check
    return check


def has_memory(tensor: torch.Tensor) -> bool:
    """Says whether all of a tensor's elements have an address. Its storage may have been freed."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor._is_zerotensor():
        return False
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    nbytes, start = span_bytes(tensor), tensor.storage_offset() * tensor.itemsize
    return bool(not nbytes or start + nbytes <= tensor.untyped_storage().nbytes())


def span_bytes(tensor: torch.Tensor) -> int:
    """Returns the bytes from a tensor's first element to the end of its last."""
    if tensor.is_contiguous() or not tensor.numel():
        return int(tensor.nbytes)
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return int((sum((length - 1) * stride for length, stride in pairs) + 1) * tensor.itemsize)


def selector(positions: Sequence[int]) -> Callable[[Tensors], Tensors]:
    """Returns a native function that picks these items of a tuple."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
