"""A view with contiguous rows is used in place, and any other still gives the right answer."""

import tracemalloc

import numpy as np
import pytest

import tensorc
from tensorc import te
from tensorc.driver import Compilation
from tensorc.runtime import views
from tensorc.runtime.cpu.kernel import ArgumentPacker
from tensorc.runtime.gpu.staging import Staging

from support.gpu_fixtures import cuda, opencl  # noqa: F401
from support.gpu_schedules import bind
from support.gpu_views import Interface

SHAPE = (3, 4, 8)
# Each takes a part of that shape from an array of 6 x 12 x 24.
IN_PLACE = {
    "slice": lambda a: a[:3, :4, :8],
    "steps": lambda a: a[::2, ::3, :8],
    "transpose": lambda a: a[:4, :3, :8].transpose(1, 0, 2),
    "odd strides": lambda a: a.reshape(-1)[: 3 * 5 * 9].reshape(3, 5, 9)[:, :4, :8],
}
COPIED = {"reversed": lambda a: a[2::-1, :4, :8], "columns": lambda a: a[:3, :4, :16:2]}


def whole():
    return np.arange(6 * 12 * 24, dtype=np.float32).reshape(6, 12, 24)


def expected(x):
    return x[::-1] * 2


def doubling(on_gpu=False, fused=False):
    """It is wrong if its output overlaps its input."""
    shape = [te.size_var(name) for name in "BMN"]
    X = te.placeholder(shape, name="X")
    Y = te.compute(shape, lambda b, i, j: X[shape[0] - 1 - b, i, j] * 2, "Y")
    s, (b, i, j) = te.create_schedule(Y.op), Y.op.axis
    outer, lane = s[Y].split(s[Y].fuse(i, j) if fused else j, 4)
    s[Y].vectorize(lane)
    if on_gpu:
        bind(s[Y], bx=b, by=i, bz=outer)
    return s, [X, Y]


@pytest.fixture(scope="module")
def kernel():
    return tensorc.build(*doubling())


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(views, "MAX_COPIED_BYTES", 0)


@pytest.fixture
def copies(monkeypatch):
    """Gains the number of arrays that each CPU call copies, if Python checks that call."""
    counts, pack = [], ArgumentPacker.pack

    def counting(self, args):
        packed = pack(self, args)
        counts.append(sum(a is not b for a, b in zip(args, packed[1], strict=True)))
        return packed

    monkeypatch.setattr(ArgumentPacker, "pack", counting)
    return counts


@pytest.mark.parametrize("name", [*IN_PLACE, *COPIED])
def test_inputs_and_outputs(kernel, at_once, copies, name):
    pick = (IN_PLACE | COPIED)[name]
    x, result, wanted = pick(whole()), -whole(), -whole()
    pick(wanted)[...] = expected(x)
    kernel(x, pick(result))
    np.testing.assert_array_equal(result, wanted)  # and nothing between the rows has changed
    assert copies == [0 if name in IN_PLACE else 2]


def test_the_inline_cache_tells_strides_apart(at_once, copies):
    kernel, y = tensorc.build(*doubling()), np.empty(SHAPE, np.float32)
    inputs = [pick(whole()) for pick in IN_PLACE.values()]
    inputs += [np.broadcast_to(whole()[0, :4, :8], SHAPE), inputs[0].copy()]
    for x in inputs * 2:
        kernel(x, y)
        np.testing.assert_array_equal(y, expected(x))
    assert copies == [0] * len(inputs)


def test_an_input_that_overlaps_the_output_is_copied(kernel, at_once, copies):
    kernel(whole()[:3, :4, :8], whole()[:3, :4, :8])  # the inline cache now knows these strides
    for output, count in [(np.s_[2:5, :4, :8], 1), (np.s_[:3, :4, 8:16], 0)]:
        memory = whole()
        kernel(memory[:3, :4, :8], memory[output])
        np.testing.assert_array_equal(memory[output], expected(whole()[:3, :4, :8]))
        assert copies[-1] == count


def test_a_small_view_is_copied_until_it_keeps_coming(copies):
    kernel, x = tensorc.build(*doubling()), whole()[:3, :4, :8]
    for _ in range(40):
        kernel(x, np.empty_like(x))
    assert copies == [1] * 31 + [0]


def test_a_large_view_is_never_copied():
    kernel, x = tensorc.build(*doubling()), np.ones((2, 1024, 2048), np.float32)[..., :1024]
    y = np.empty_like(x)
    tracemalloc.start()
    kernel(x, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 2 and (y == 2).all()


def test_a_twin_comes_from_the_disk_cache(at_once, monkeypatch):
    x, y = whole()[:3, :4, :8], np.empty(SHAPE, np.float32)
    for _ in range(2):
        y[...] = 0
        Compilation(*doubling(), "cpu", "cached", use_schedule_cache=True).kernel()(x, y)
        np.testing.assert_array_equal(y, expected(x))
        monkeypatch.setattr("tensorc.driver.generate_code", None)


def through_the_host():
    tensorc.register_function("views.double")(lambda x, y: np.copyto(y, expected(x)))
    X = te.placeholder(SHAPE, name="X")
    Y = te.extern(SHAPE, [X], lambda i, o: te.call_packed("views.double", i[0], o[0]))
    return te.create_schedule(Y.op), [X, Y]


@pytest.mark.parametrize("template", [through_the_host, lambda: doubling(fused=True)])
def test_what_counts_on_a_dense_tensor_gets_a_copy(at_once, copies, template):
    x, y = whole()[:3, :4, :8], np.empty(SHAPE, np.float32)
    tensorc.build(*template())(x, y)
    np.testing.assert_array_equal(y, expected(x))
    assert copies == [1]


@pytest.fixture
def gpu_copies(monkeypatch):
    calls, copy = [], Staging._copy_in
    monkeypatch.setattr(Staging, "_copy_in", lambda *args: calls.append(1) or copy(*args))
    return calls


def test_cuda_views(cuda, at_once, gpu_copies):  # noqa: F811
    kernel = tensorc.build(*doubling(on_gpu=True), cuda)
    misaligned = {"misaligned": lambda a: a[:3, :4, 1:9]}
    for name, pick in (IN_PLACE | COPIED | misaligned).items():
        x, y = (tensorc.array(sign * whole(), tensorc.cuda()) for sign in (1, -1))
        wanted = -whole()
        pick(wanted)[...] = expected(pick(whole()))
        gpu_copies.clear()
        kernel(Interface(x, pick), Interface(y, pick))
        np.testing.assert_array_equal(y.numpy(), wanted, name)
        assert len(gpu_copies) == (0 if name in IN_PLACE else 2), name
    kernel(*[Interface(x, IN_PLACE["slice"])] * 2)
    np.testing.assert_array_equal(x.numpy()[:3, :4, :8], expected(whole()[:3, :4, :8]))


def test_opencl_views(opencl, at_once, gpu_copies):  # noqa: F811
    import pyopencl.array

    from tensorc.runtime.gpu.backends.opencl import devices

    queue = pyopencl.CommandQueue(pyopencl.Context(devices()[:1]))
    kernel = tensorc.build(*doubling(on_gpu=True), opencl)
    for key, count in [(np.s_[:3, :4, :8], 0), (np.s_[1:4, :4, :8], 2)]:
        x, y = (pyopencl.array.to_device(queue, sign * whole()) for sign in (1, -1))
        wanted = -whole()
        wanted[key] = expected(whole()[key])
        kernel(x[key], y[key])
        np.testing.assert_array_equal(y.get(), wanted)
        assert len(gpu_copies) == count
