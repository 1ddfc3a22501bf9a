"""A GPU's executor runs on a caller's memory and stream, on the mock driver, which works late."""

import numpy as np
import pytest

import tensorc
from autotune.graph.ir import Graph, call, placeholder
from autotune.model.compiled import CompiledGraph, Request

from support.cuda_driver.child import launches, on_test_driver

NON_BLOCKING = 1


@pytest.mark.slow
@on_test_driver()
def test_a_run_takes_its_turn_on_another_library_s_stream():
    import pycuda.driver as cuda

    x = placeholder("x", "float32", (512, 64))
    columns, rows = (call("sum", x, axis=(axis,), keepdims=True) for axis in (0, 1))
    graph = Graph.of({"x": x}, {"y": x + columns * rows})
    executor = CompiledGraph(graph, tensorc.Target("cuda"), Request()).executor
    steps, backend = executor.launches_at(), tensorc.cuda().backend()
    given, result = np.ones((2, 512, 64), np.float32)
    with backend:
        stream = cuda.Stream(NON_BLOCKING)
        sizes = {"input": [given.nbytes], "output": [given.nbytes], "arena": steps.arena_bytes}
        buffers = {name: list(map(backend.allocate, each)) for name, each in sizes.items()}
        for value in (1, 2):
            given[...] = value
            cuda.memcpy_htod_async(buffers["input"][0].address, given, stream)
            executor.launch(steps, buffers, stream.handle)
            cuda.memcpy_dtoh_async(result, buffers["output"][0].address, stream)
            stream.synchronize()
            assert (result == value + given.size * value**2).all()
    assert any(one.scratch for one in steps.steps) and len({one.stream for one in launches()}) == 1
    assert not backend.queue(stream.handle)._pool  # All the memory was the caller's.
