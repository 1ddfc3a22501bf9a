"""A tensor can be watched only if nothing can write its memory without asking PyTorch."""

import gc
import os
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import torch

from .memory import address_to_read

# Another thread may still be reading the mapping that a storage's contents came from.
_origins: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()


class UnwatchableError(Exception):
    """An UnwatchableError says why a write to a tensor could go unnoticed."""


class Census:
    """A Census counts the tensors that only Python holds. That is slow, so it counts once."""

    def users_of(self, storage: torch.UntypedStorage) -> int:
        return self._counts[storage._cdata]

    @cached_property
    def _counts(self) -> Counter[int]:
        tensors = [one for one in gc.get_objects() if type(one) is torch.Tensor]
        plain = [one for one in tensors if torch._C._has_storage(one) and not one.requires_grad]
        return Counter(torch._C._storage_id(one) for one in plain if one._use_count() == 1)


def check_unshared(tensor: torch.Tensor, census: Census) -> None:
    """Raises UnwatchableError if another process or library may have a tensor's address."""
    storage = tensor.untyped_storage()
    if storage.is_shared():
        raise UnwatchableError("other processes may write its memory")
    # NumPy's arrays and DLPack's capsules each hold a tensor, which is a user of the storage.
    others = torch._C._storage_Use_Count(storage._cdata) - 2  # `tensor` and `storage` are two
    holders = tensor._use_count() - 1
    if tensor.requires_grad:
        # It can't be exported. Autograd holds it once, and again in each view that it has saved.
        others, holders = others - max(holders - 1, 0), 0
    if others > 0 and storage.resizable():  # `numpy()` would have forbidden resizing for good.
        is_counted = type(tensor) is torch.Tensor and not tensor.requires_grad
        others -= census.users_of(storage) - is_counted  # such as a state dict's
    if others > 0 or holders:
        raise UnwatchableError("an array or another tensor shares its memory")


def move_out_of_file(tensor: torch.Tensor) -> None:
    """Gives an unshared tensor memory from PyTorch's allocator, if it is in a mapped checkpoint."""
    is_whole = tensor.is_contiguous() and not tensor.storage_offset()
    if not (is_whole and _is_in_checkpoint(address_to_read(tensor))):
        raise UnwatchableError("its memory belongs to another library")
    origin = tensor.untyped_storage()
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = tensor.detach().clone()
    _origins[tensor.untyped_storage()] = origin


def _is_in_checkpoint(address: int) -> bool:
    """Says whether an address is in a private mapping of a file that isn't open.

    Python's `mmap` keeps its file open, and its owner may write through it.
    """
    with suppress(OSError):  # Only Linux has these.
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, rest = line.split(maxsplit=1)
            start, _, end = span.partition(b"-")
            if address < int(end, 16):
                permissions, _, _, inode = rest.split()[:4]
                is_private = int(start, 16) <= address and permissions.endswith(b"p")
                return is_private and int(inode) not in (0, *_open_inodes())
    return False


def _open_inodes() -> list[int]:
    inodes = []
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            inodes.append(os.fstat(int(name)).st_ino)
    return inodes
