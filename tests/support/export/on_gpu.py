"""GPU operators, and checks of their exported entries that any libcuda.so.1 can run."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import registry
from tensorc import Target, te

from .helpers import Packed, add_record
from .with_constants import inputs
from .with_constants import scale as scaled

TWO = ctypes.c_float(2)


def _finish(stages, args):
    schedule = te.create_schedule(args[-1].op)
    for tensor in stages if Target.current().gpu else ():
        block, thread = schedule[tensor].split(tensor.op.axis[0], 4)
        schedule[tensor].bind(block, te.thread_axis("blockIdx.x"))
        schedule[tensor].bind(thread, te.thread_axis("threadIdx.x"))
    return schedule, args


def _reverse():
    """It has a temporary, a scalar, and a knob that shows in the answer."""
    config = registry.get_config()
    config.define_knob("mark", [0, 10, 20])
    N, scale = te.size_var("N"), te.var("stream", "float32")
    X = te.placeholder((N,), "float32", "X")
    T = te.compute((N,), lambda i: X[i] * scale, name="T")
    Y = te.compute((N,), lambda i: T[N - 1 - i] + config["mark"].val, name="Y")
    return _finish([T, Y], [X, scale, Y])


registry.defop("reverse", "cpu")(_reverse)
reverse = registry.defop("reverse", "gpu")(_reverse)


@registry.defop("gather", "gpu")
def gather():
    """It checks its reads as it runs."""
    X = te.placeholder((te.size_var("N"),), "int32", "X")
    at = te.placeholder((te.size_var("M"),), "int32", "at")
    Y = te.compute(at.shape, lambda i: X[at[i]], name="Y")
    return _finish([Y], [X, at, Y])


@registry.defop("window", "gpu")
def window():
    """It has a requirement, which names a scalar."""
    X, start = te.placeholder((te.size_var("N"),), "int32", "X"), te.var("start", "int32")
    Y = te.compute((te.size_var("M"),), lambda i: X[start + i], name="Y")
    return _finish([Y], [X, start, Y])


def export_operators(folder):
    target, db = Target("cuda"), folder / "records.db"
    add_record(db, reverse, {"N": 4}, {"mark": 10}, target=target)
    add_record(db, reverse, {"N": 8}, {"mark": 20}, target=target)
    registry.export(
        [reverse, gather, window], folder, target=["cuda -arch=sm_75", "cpu", target], db=db
    )


def check_plain_entries(gpu):
    put, get, call = gpu.put, gpu.get, gpu.plain
    # The knob changes the answer, so an untuned shape gets the default.
    for n, mark in [(4, 10), (8, 20), (9, 0)]:
        x, y = put(range(n), "f"), put([0] * n, "f")
        assert not call("reverse_float32", x, TWO, y, n)
        assert_array_equal(get(y, n, "f"), 2 * np.arange(n)[::-1] + mark)
    assert not call("reverse_float32", None, TWO, None, 0)
    assert "aligned to 16" in call("reverse_float32", ctypes.c_void_p(x.value + 4), TWO, y, 4)

    x, y = put([5, 6, 7, 8, 9], "i"), put([0] * 5, "i")
    assert not call("gather_int32", x, put([4, 3, 2, 1, 0], "i"), x, 5, 5)  # in place
    assert_array_equal(get(x, 5, "i"), [9, 8, 7, 6, 5])
    assert "outside its shape" in call("gather_int32", x, put([0, 5], "i"), y, 5, 2)
    assert "outside its shape" in call("window_int32", x, ctypes.c_int32(3), y, 5, 3)
    with ThreadPoolExecutor() as pool:  # whose thread has no current context
        assert not pool.submit(call, "window_int32", x, ctypes.c_int32(2), y, 5, 3).result()
    assert_array_equal(get(y, 3, "i"), [7, 6, 5])

    on_host = np.zeros(3, "f")
    assert not gpu.library.typed("reverse_float32", np.arange(3, dtype="f"), TWO, on_host, 3)
    assert_array_equal(on_host, [4, 2, 0])


def check_graph(gpu):
    """Replays calls that share a workspace, for temporaries and for copies of their inputs."""
    n = 100
    x, y, values, at = (gpu.put(np.zeros(n, "i")) for _ in range(4))
    calls = [
        ("reverse_float32", x, TWO, y, n),
        ("reverse_float32", y, TWO, y, n),
        ("gather_int32", values, at, values, n, n),
    ]
    sizes = [gpu.workspace_size(*call) for call in calls]
    assert sizes == [512, 1024, 512], sizes
    workspace, status = gpu.garbage(1024), gpu.put([0], "i")
    gpu.put(np.ones(n, "f"), into=x)
    with gpu.capture() as replay:
        for call, nbytes in zip(calls, sizes, strict=True):
            assert not gpu.with_workspace(*call, workspace=workspace, nbytes=nbytes, status=status)
            assert f"use myops_{call[0]}_cuda_with_workspace" in gpu.plain(*call)
        assert not gpu.plain("reverse_float32", None, TWO, None, 0)  # Its temporary is empty.
    assert not gpu.get(y, n, "f").any()

    for seed in range(2):
        order = np.random.default_rng(seed).permutation(n)
        gpu.put(order, "f", into=x)
        gpu.put(order, "i", into=at)
        gpu.put(np.arange(n) + seed, "i", into=values)
        replay()
        assert_array_equal(gpu.get(y, n, "f"), 4 * order)
        assert_array_equal(gpu.get(values, n, "i"), order + seed)
    assert gpu.get(status, 1, "i") == 0
    for index in (n, 0):  # A failure stays until the caller clears it.
        gpu.put([index], "i", into=at)
        replay()
        assert gpu.get(status, 1, "i") != 0


def check_capture_of_a_first_call(gpu):
    """No call may have loaded `window` before this."""
    x, y = gpu.put([5, 6, 7, 8, 9], "i"), gpu.put([0] * 3, "i")
    with gpu.capture() as replay:
        assert not gpu.with_workspace("window_int32", x, ctypes.c_int32(1), y, 5, 3)
    replay()
    assert_array_equal(gpu.get(y, 3, "i"), [6, 7, 8])


def export_with_constants(folder):
    registry.export(scaled, folder, target="cuda", constant=["W", "B"])


def check_constants(gpu):
    """W is packed by a kernel, and B by a copy."""
    entry, (x, w, b, expected) = "scale_float32_constant_W_B", inputs(3, 8)
    x, w, b, y = map(gpu.put, (x, w, b, 0 * x))
    nbytes = ctypes.c_size_t()
    with ThreadPoolExecutor() as pool:  # whose thread has no current context
        query = f"{entry}_cuda_packed_size", 8, ctypes.byref(nbytes)
        assert not pool.submit(gpu.library.typed, *query).result()
    packed = ctypes.byref(Packed(gpu.garbage(nbytes.value), nbytes))
    assert "holds nothing yet" in gpu.plain(entry, x, packed, y, 3, 8)
    assert not gpu.library.typed(f"{entry}_cuda_pack", w, b, 8, packed, gpu.stream)
    for original in (w, b):
        gpu.put(np.zeros(8, "f"), into=original)
    assert "made for other sizes" in gpu.plain(entry, x, packed, y, 3, 7)
    assert not gpu.plain(entry, x, packed, y, 1, 8)
    assert_array_equal(gpu.get(y, 8, "f"), expected[0])
    assert gpu.workspace_size(entry, None, None, None, 3, 8) == 0
    with gpu.capture() as replay:
        assert not gpu.with_workspace(entry, x, packed, y, 3, 8)
    replay()
    assert_array_equal(gpu.get(y, (3, 8), "f"), expected)
