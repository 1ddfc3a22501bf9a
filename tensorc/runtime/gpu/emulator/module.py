"""A HostModule loads what `compile_for_host` made, and launches its kernels."""

import _ctypes
import ctypes
import itertools
import tempfile
import weakref
from collections.abc import Sequence

from tensorc.errors import TensorcError
from tensorc.support import fork_safe_lock

# A launch borrows the process's signal handlers, so even different modules take turns.
_launch_lock = fork_safe_lock()

_Index = ctypes.c_uint * 3
TENSOR_MAP_BYTES = 128


class EmulationError(TensorcError, RuntimeError):
    """A kernel did something that would fault, hang or be undefined on a GPU."""


class HostModule:
    """A HostModule stays loaded until it is closed or collected. Its memory is the host's."""

    def __init__(self, code: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="tensorc-emulated-", suffix=".so") as file:
            file.write(code)
            file.flush()
            try:
                library = ctypes.CDLL(file.name)
            except OSError as error:
                raise EmulationError(f"can't load an emulated kernel: {error}") from None
        self._unload = weakref.finalize(self, _ctypes.dlclose, library._handle)
        self._unload.atexit = False  # Another thread may still be in a launch.
        self._argument_sizes = library.tc_argument_sizes
        self._argument_sizes.restype = ctypes.POINTER(ctypes.c_int)
        self._launch = library.tc_launch
        self._launch.restype = ctypes.c_char_p
        self._encode = library.tc_encode_tensor_map
        self._encode.restype = ctypes.c_char_p

    def launch(
        self,
        symbol: str,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        args: Sequence[bytes],
    ) -> None:
        """Runs a kernel to its end. Each argument is the bytes that cuLaunchKernel would take."""
        if not all(0 <= extent < 2**32 for extent in (*grid, *block)):
            raise EmulationError(f"{symbol}: no GPU takes {tuple(grid)} blocks of {tuple(block)}")
        with _launch_lock:
            if not self._unload.alive:
                raise EmulationError(f"{symbol}: its module is closed")
            self._check_arguments(symbol, args)
            config = _Index(*grid), _Index(*block), ctypes.c_size_t(shared_bytes)
            failure = self._launch(symbol.encode(), *config, (ctypes.c_char_p * len(args))(*args))
        if failure:
            raise EmulationError(f"{symbol}: {failure.decode()}")

    def encode_tensor_map(
        self,
        data_type: int,
        rank: int,
        address: int,
        dims: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        element_strides: Sequence[int],
        interleave: int,
        swizzle: int,
        l2_promotion: int,
        oob_fill: int,
    ) -> bytes:
        """Returns a kernel's argument for what cuTensorMapEncodeTiled takes, within its limits."""
        if not len(dims) == len(strides) + 1 == len(box) == len(element_strides) == rank:
            raise EmulationError(f"can't encode a tensor map: its lists don't suit rank {rank}")
        wide = [(ctypes.c_uint64 * rank)(*values) for values in (dims, strides)]
        narrow = [(ctypes.c_uint32 * rank)(*values) for values in (box, element_strides)]
        tensor = data_type, rank, ctypes.c_void_p(address), *wide, *narrow
        space = ctypes.create_string_buffer(2 * TENSOR_MAP_BYTES)
        start = -ctypes.addressof(space) % TENSOR_MAP_BYTES
        with _launch_lock:
            if not self._unload.alive:
                raise EmulationError("can't encode a tensor map: the module is closed")
            options = interleave, swizzle, l2_promotion, oob_fill
            if refusal := self._encode(ctypes.byref(space, start), *tensor, *options):
                raise EmulationError(f"can't encode a tensor map: {refusal.decode()}")
        return space.raw[start : start + TENSOR_MAP_BYTES]

    def close(self) -> None:
        with _launch_lock:
            self._unload()

    def _check_arguments(self, symbol: str, args: Sequence[bytes]) -> None:
        sizes = self._argument_sizes(symbol.encode())
        if not sizes:
            raise EmulationError(f"{symbol}: there is no such kernel")
        expected, given = list(itertools.takewhile(bool, sizes)), [len(arg) for arg in args]
        if given != expected:
            raise EmulationError(f"{symbol}: takes arguments of {expected} bytes, not {given}")
