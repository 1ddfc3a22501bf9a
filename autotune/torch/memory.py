"""These read and make tensors at the least cost, which takes private functions of PyTorch's."""

from collections.abc import Callable, Sequence

import torch
from torch._C._dynamo import guards

# It takes a shape, strides and a dtype.
empty_on_cpu: Callable[..., torch.Tensor] = guards._empty_strided_cpu


def _address_in_storage(tensor: torch.Tensor) -> int:
    if not tensor.numel():
        return 0
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.itemsize)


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
    if not tensor.numel():
        return True
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    end = tensor.storage_offset() + sum((n - 1) * stride for n, stride in pairs) + 1
    return bool(end * tensor.itemsize <= tensor.untyped_storage().nbytes())
