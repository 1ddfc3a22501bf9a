"""A Watch notices any write that PyTorch makes to a tensor, which its version counter doesn't.

The counter misses writes through `.data` and NumPy, and inference tensors have none. So a small
tensor's bytes are compared at each call. A large one's storage is marked copy-on-write, with no
second owner. PyTorch then clears the mark, and copies nothing, whenever it hands out a pointer that
could write. That may be only to read, so a digest says whether anything changed.
"""

import ctypes
import hashlib
import weakref
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from autotune.graph.folding import Array
from autotune.graph.fx.importer import dtype_of
from tensorc import dtypes
from tensorc.support import fork_safe_lock

from .memory import address_to_read, has_memory, span_bytes, storage_address
from .sharing import Census, UnwatchableError, check_unshared, move_out_of_file

MAX_COMPARED_BYTES = 1 << 14
# Of a larger tensor, this many bytes are compared too. That catches most writes through a bare
# pointer that was taken before the mark was set, of which PyTorch keeps no record.
SAMPLE_BYTES = 64

is_marked = torch._C._is_cow_tensor
# This goes up before any storage is marked. While it stays, a mark that is set was never cleared.
marks_set = 0


class _Mark(NamedTuple):
    """A _Mark is what a storage held when it was marked."""

    address: int
    digest: bytes


_marks: weakref.WeakKeyDictionary[torch.UntypedStorage, _Mark] = weakref.WeakKeyDictionary()
_lock = fork_safe_lock()


class Watch:
    """A Watch remembers a tensor's contents, and keeps neither it nor its storage alive.

    So `value` and `window` may be read only while a live tensor has the same address and layout.

    Attributes:
        value: A view of the tensor.
        window: A view of the bytes that each call must compare with `contents`.
        mark: What its storage held, if each call must ask `is_marked` too.
    """

    def __init__(self, tensor: torch.Tensor, census: Census) -> None:
        if not (tensor.is_cpu and has_memory(tensor)) or tensor.is_neg():
            raise UnwatchableError("it isn't a plain tensor on the CPU")
        nbytes = span_bytes(tensor)
        self.mark = _marked(tensor, census) if nbytes > MAX_COMPARED_BYTES else None
        self._layout = _layout(tensor)
        memory = _bytes_at(address_to_read(tensor), nbytes)
        strides = [one * tensor.itemsize for one in tensor.stride()] if nbytes else None
        dtype = dtypes.to_numpy(dtype_of(tensor.dtype))
        self.value: Array = np.ndarray(tensor.shape, dtype, memory, 0, strides)
        self.window = memory[nbytes // 2 :][:SAMPLE_BYTES] if self.mark else memory
        self.contents = bytes(self.window)

    def has_changed(self, tensor: torch.Tensor, census: Census) -> bool:
        """Compares a tensor at the same address, and renews `mark` if PyTorch has cleared it."""
        if _layout(tensor) != self._layout or not has_memory(tensor):
            return True
        if bytes(self.window) != self.contents:
            tensor.data_ptr()  # This clears any mark, for the other watches' sake.
            return True
        if (before := self.mark) is None:
            return False
        try:
            self.mark = _marked(tensor, census)
        except UnwatchableError:
            return True
        return self.mark.digest != before.digest


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_neg(), tensor.device


def _bytes_at(address: int, nbytes: int) -> memoryview:
    return _view_of(address, nbytes, _READ_ONLY) if nbytes else memoryview(b"")


_READ_ONLY = 0x100
_view_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def _marked(tensor: torch.Tensor, census: Census) -> _Mark:
    """Returns the mark of a tensor's storage, which is a new one if it wasn't set."""
    global marks_set
    with _lock:
        mark = _marks.get(tensor.untyped_storage())
        if mark and is_marked(tensor) and mark.address == storage_address(tensor):
            return mark
        check_unshared(tensor, census)
        is_buffer = not isinstance(tensor, torch.nn.Parameter)
        if is_buffer and tensor.untyped_storage().resizable() and _resizing_breaks_marks():
            raise UnwatchableError("this PyTorch couldn't resize a large buffer that is watched")
        marks_set += 1
        if not _set_mark(tensor):
            move_out_of_file(tensor)
            if not _set_mark(tensor):
                raise UnwatchableError("PyTorch can't mark its memory copy-on-write")
        storage, address = tensor.untyped_storage(), storage_address(tensor)
        if _resizing_breaks_marks():
            storage.resize_ = partial(_resize, weakref.ref(storage))
        digest = hashlib.sha256(_bytes_at(address, storage.nbytes())).digest()
        mark = _marks[storage] = _Mark(address, digest)
        return mark


def _set_mark(tensor: torch.Tensor) -> bool:
    with suppress(RuntimeError):  # Its memory isn't from PyTorch's allocator.
        torch._lazy_clone(tensor.detach())
    return bool(is_marked(tensor))


@cache
def _resizing_breaks_marks() -> bool:
    """Says whether a marked storage raises at every write once it is resized, as in 2.13."""
    probe = torch.empty(1, device="cpu")
    _set_mark(probe)
    probe.untyped_storage().resize_(2 * probe.nbytes)
    try:
        probe.data_ptr()
    except RuntimeError:
        return True
    return False


def _resize(reference: weakref.ref[torch.UntypedStorage], nbytes: int) -> object:
    """Clears the mark first, for those who offload a parameter by emptying its storage."""
    storage = reference()
    assert storage is not None
    storage.data_ptr()
    return torch.UntypedStorage.resize_(storage, nbytes)
