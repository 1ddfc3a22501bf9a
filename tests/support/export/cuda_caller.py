"""Calls an exported library's CUDA entries as a C program would, on any libcuda.so.1."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p

import numpy as np

import tensorc

from .helpers import CLibrary

_NON_BLOCKING, _GLOBAL_CAPTURE = 1, 0


@contextmanager
def cuda_caller(folder):
    import pycuda.driver

    with tensorc.cuda().backend():
        caller = CudaCaller(CLibrary(folder), pycuda.driver)
        try:
            yield caller
        finally:
            caller.close()


def _driver(function, *args):
    result = ctypes.CDLL("libcuda.so.1")[function](*args)
    assert result == 0, f"{function} gave CUDA error {result}"


class CudaCaller:
    """A call runs on the caller's own stream, and returns the error message or ""."""

    def __init__(self, library, cuda):
        self.library, self._cuda = library, cuda
        self._stream, self._memory, self._graphs = cuda.Stream(_NON_BLOCKING), [], []
        self.stream = c_void_p(self._stream.handle)

    def close(self):
        for graph in self._graphs:
            _driver("cuGraphExecDestroy", graph)
        for memory in self._memory:
            memory.free()
        self._stream = None

    def put(self, values, dtype=None, into=None):
        array = np.ascontiguousarray(values, dtype)
        if into is None:
            self._memory.append(self._cuda.mem_alloc(max(array.nbytes, 1)))
            into = c_void_p(int(self._memory[-1]))
        self._stream.synchronize()
        self._cuda.memcpy_htod(into.value, array.view(np.uint8))
        self._cuda.Context.synchronize()  # The copy may outlast its call.
        return into

    def garbage(self, nbytes):
        return self.put(np.full(nbytes, 0xFF, np.uint8)) if nbytes else None

    def get(self, pointer, shape, dtype):
        self._stream.synchronize()
        result = np.empty(shape, dtype)
        self._cuda.memcpy_dtoh(result.view(np.uint8), pointer.value)
        return result

    def plain(self, entry, *args):
        return self.library.typed(f"{entry}_cuda", *args, self.stream)

    def workspace_size(self, entry, *args):
        """Returns the bytes, or else the message."""
        nbytes = c_size_t(1)
        message = self.library.typed(f"{entry}_cuda_workspace_size", *args, byref(nbytes))
        return message or nbytes.value

    def with_workspace(self, entry, *args, workspace=None, nbytes=0, status=None):
        last = workspace, c_size_t(nbytes), status, self.stream
        return self.library.typed(f"{entry}_cuda_with_workspace", *args, *last)

    @contextmanager
    def capture(self):
        """Captures the block's calls in a graph, and yields a function that later replays it."""
        graph, executable = c_void_p(), c_void_p()
        _driver("cuStreamBeginCapture_v2", self.stream, _GLOBAL_CAPTURE)
        try:
            yield lambda: _driver("cuGraphLaunch", executable, self.stream)
        finally:
            _driver("cuStreamEndCapture", self.stream, byref(graph))
        _driver("cuGraphInstantiateWithFlags", byref(executable), graph, ctypes.c_uint64(0))
        _driver("cuGraphDestroy", graph)
        self._graphs.append(executable)
