"""A tensor can be watched only if nothing can write its memory without asking PyTorch."""

import gc
import os
from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch.autograd.graph import get_gradient_edge
from torch.utils.dlpack import to_dlpack

from .memory import address_to_read

# Another thread may still be reading the mapping that a storage's contents came from.
_origins: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()


class UnwatchableError(Exception):
    """An UnwatchableError says why a write to a tensor could go unnoticed."""


class Census:
    """A Census finds the tensors that share a storage. That is slow, so it searches once."""

    def aliases_of(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Returns the others on a tensor's storage, except those that only C++ has seen."""
        return [one for one in self._tensors[torch._C._storage_id(tensor)] if one is not tensor]

    def includes(self, tensor: torch.Tensor) -> bool:
        """Says whether it found a tensor. It misses what `gc.freeze` has hidden."""
        return any(one is tensor for one in self._tensors[torch._C._storage_id(tensor)])

    @cached_property
    def _tensors(self) -> defaultdict[int, list[torch.Tensor]]:
        tensors = defaultdict(list)
        for one in gc.get_objects():
            is_plain = type(one) is torch.Tensor or type(one) is torch.nn.Parameter
            if is_plain and torch._C._has_storage(one):
                tensors[torch._C._storage_id(one)].append(one)
        return tensors


def check_unshared(tensor: torch.Tensor, census: Census) -> None:
    """Raises UnwatchableError if another process or library may have a tensor's address."""
    if tensor.untyped_storage().is_shared():
        raise UnwatchableError("other processes may write its memory")
    if _may_be_exported(tensor, census):
        raise UnwatchableError("an array or another tensor shares its memory")


def _may_be_exported(tensor: torch.Tensor, census: Census) -> bool:
    """Says whether a user of the storage could be a NumPy array or a DLPack capsule."""
    storage = tensor.untyped_storage()
    users = torch._C._storage_Use_Count(storage._cdata) - 2  # besides `tensor` and `storage`
    holders = tensor._use_count() - 1  # besides Python
    if not (users or holders):
        return False
    aliases = census.aliases_of(tensor) if users else []
    # `numpy()` forbids resizing for good. So does a mapping, and a move would lose its aliases.
    if aliases and not storage.resizable():
        return True
    detached = [one for one in aliases if not one.requires_grad]  # such as a state dict's
    if any(one._use_count() > 1 for one in detached):
        return True
    unknown = users - len(detached)
    if holders and _is_in_autograd_graph(tensor):
        # Autograd holds it once, and again for each time that it has saved it or a view of it.
        may_be_saved = unknown < holders and not capsules_hold_views() and census.includes(tensor)
        return bool(unknown > 0 and not may_be_saved)
    return bool(holders or unknown > 0)


@cache
def capsules_hold_views() -> bool:
    """Says whether DLPack holds a view that Python never sees, just as autograd does, as in 2.4."""
    probe = torch.empty(2, device="cpu")
    storage = probe.untyped_storage()
    before = torch._C._storage_Use_Count(storage._cdata)
    _capsule = to_dlpack(probe)
    return bool(torch._C._storage_Use_Count(storage._cdata) > before)


def _is_in_autograd_graph(tensor: torch.Tensor) -> bool:
    """Says whether the node that accumulates a tensor's gradient is alive."""
    if not tensor.requires_grad or tensor.is_inference():
        return False
    before = tensor._use_count()
    with torch.inference_mode(False), torch.enable_grad():
        _edge = get_gradient_edge(tensor)  # A new node would be one more holder.
    return bool(tensor._use_count() == before)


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
