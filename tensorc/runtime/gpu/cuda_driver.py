"""NVIDIA's driver is called directly for what pycuda can't do.

pycuda takes no stream or pointer that it didn't make, and can't pass a tensor map to a kernel.
A version is a number, as `cuDriverGetVersion` gives it: 12040 is CUDA 12.4.
"""

import ctypes
import re
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache

from tensorc.errors import ArgumentError, DeviceError, TargetError

from .tensor_maps import MAP_BYTES

_EVENT_DISABLE_TIMING = 2
_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
_JIT_ERROR_LOG, _JIT_ERROR_LOG_BYTES = 5, 6
_DEFAULT_SHARED_BYTES = 48 << 10  # A kernel must ask for more than this.
_POINTER_DEVICE_ORDINAL = 9
_PTX_VERSION = 11080  # the first to read PTX 7.8, which `codegen.nvptx` writes
# The first release of NVIDIA's driver for each.
_DRIVER_RELEASES = {11000: 450, _PTX_VERSION: 520, 12000: 525, 13000: 580}
_COMPILE_FOR_12 = ", or compile with CUDA 12: pip install '.[nvrtc12]' in a clone of op-autotune"


@cache
def library() -> ctypes.CDLL:
    """Returns the driver's library, or raises OSError if there is none."""
    return ctypes.CDLL("libcuda.so.1")


@cache
def driver_version() -> int | None:
    """Returns the driver's CUDA version, such as 12040, or None. It needs no `cuInit`."""
    version = c_int()
    try:
        failed = library().cuDriverGetVersion(byref(version))
    except OSError:
        return None
    return None if failed else version.value


def order_streams(first: int, then: int) -> None:
    """Makes the stream `then` wait for `first`, without blocking the host."""
    event = c_void_p()
    call("cuEventCreate", byref(event), _EVENT_DISABLE_TIMING)
    try:
        call("cuEventRecord", event, c_void_p(first))
        call("cuStreamWaitEvent", c_void_p(then), event, 0)
    finally:
        library().cuEventDestroy_v2(event)  # The driver keeps it until it has happened.


def is_capturing(stream: int) -> bool:
    """Returns whether work on the stream is going into a CUDA graph."""
    status = c_int()
    call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return bool(status.value)


def device_of(pointer: int) -> int:
    """Returns the index of the device that holds an address."""
    ordinal = c_int()
    if library().cuPointerGetAttribute(byref(ordinal), _POINTER_DEVICE_ORDINAL, c_uint64(pointer)):
        raise ArgumentError(f"expected CUDA memory, got the address {pointer:#x}")
    return ordinal.value


class Module:
    """A Module is a loaded cubin or PTX. Its context must be current when it is dropped."""

    def __init__(self, code: bytes) -> None:
        self._handle = c_void_p()
        self._unload = library().cuModuleUnload
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(_JIT_ERROR_LOG, _JIT_ERROR_LOG_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log))
        try:
            call("cuModuleLoadDataEx", byref(self._handle), code, len(options), options, values)
        except DeviceError as error:
            raise DeviceError(f"{error}\n{log.value.decode(errors='replace')}".strip()) from None

    def function(self, symbol: str, shared_bytes: int) -> c_void_p:
        """Returns a kernel, which may be launched with this much dynamic shared memory."""
        function = c_void_p()
        call("cuModuleGetFunction", byref(function), self._handle, symbol.encode())
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            call("cuFuncSetAttribute", function, _FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        return function

    def __del__(self) -> None:
        if self._handle:
            self._unload(self._handle)


def encode_tensor_map(
    data_type: int,
    rank: int,
    address: int,
    dims: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    *modes: int,
) -> bytes:
    """Returns the map that `cuTensorMapEncodeTiled` makes of these arguments."""
    room = ctypes.create_string_buffer(2 * MAP_BYTES)
    aligned = ctypes.addressof(room) + -ctypes.addressof(room) % MAP_BYTES
    wide, narrow = c_uint64 * rank, c_uint32 * rank
    arrays = wide(*dims), wide(*strides), narrow(*box), narrow(*element_strides)
    tensor = data_type, rank, c_void_p(address)
    call("cuTensorMapEncodeTiled", c_void_p(aligned), *tensor, *arrays, *modes)
    return ctypes.string_at(aligned, MAP_BYTES)


def call(name: str, *args: object) -> None:
    """Calls a function of the driver, and raises DeviceError if it fails. An int is a C int."""
    if status := getattr(library(), name)(*args):
        text = c_char_p()
        library().cuGetErrorString(status, byref(text))
        raise DeviceError(f"{name} failed: {text.value.decode() if text.value else status}")


def required_by_compiler(version: str) -> int:
    """Returns the oldest version that loads a compiler's cubins: the first of its major version."""
    return 1000 * int(version.partition(".")[0])


def required_cuda_version(code: bytes) -> int:
    """Returns the oldest version that loads this cubin or PTX."""
    if not code.startswith(b"\x7fELF"):
        return _PTX_VERSION
    # From ABI version 8 on, a note names the compiler. Before, `e_version` did: 124 for 12.4.
    if note := re.search(rb"Cuda compilation tools, release (\d+)", code):
        return required_by_compiler(note[1].decode())
    return int.from_bytes(code[20:24], "little") // 10 * 1000


def describe_cuda_driver(version: int) -> str:
    """Names the oldest driver that has this version."""
    if release := _DRIVER_RELEASES.get(version):
        return f"NVIDIA driver {release} or later (CUDA {_dotted(version)})"
    return f"an NVIDIA driver for CUDA {_dotted(version)} or later"


def driver_has(version: int) -> bool:
    """Returns whether the driver is new enough. With no driver, code is for another machine."""
    present = driver_version()
    return present is None or present >= version


def check_driver(version: int, what: str) -> None:
    """Raises TargetError if the driver is too old. `what` names the code, for the message."""
    present = driver_version()
    if present is not None and present < version:
        other_way = _COMPILE_FOR_12 if present // 1000 == 12 else ""
        raise TargetError(
            f"{what} needs {describe_cuda_driver(version)}, and this machine's driver is for "
            f"CUDA {_dotted(present)}; update the driver{other_way}"
        )


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
