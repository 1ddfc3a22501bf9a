"""The rules for a GPU fuse what an expert would, and their kernels are right at every size."""

import numpy as np
import pytest

import registry
import tensorc
from benchmarks.numpy_formulas import FORMULAS, fault
from registry.space import Config, running_config
from tensorc import Target, ir, te
from tensorc.runtime import device_for, to_host

from support.configs import normal

H100 = Target("cuda -arch=sm_90")


def compiled(function, shapes, target, is_generic=False):
    """Returns the default kernel of a NumPy function, with these shapes as its hints."""
    inputs = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    variant, sizes = registry.jit(function, name="f").resolve_call(inputs, None, {}, target)
    return variant.compiled(variant.default_for(sizes), None if is_generic else sizes)


def launches(function, *shapes, target=H100):
    return ir.find(compiled(function, shapes, target).function.body, ir.Launch)


def block_of(launch):
    return tuple(length.value for length in launch.lengths[3:5])


def shared_buffers(launch):
    buffers = [one.buffer for one in ir.find(launch, ir.Allocate)]
    return [one for one in buffers if one.scope == "shared" and one.name != "partials"]


def run(kernel, function, *inputs):
    """Returns the kernel's result, and NumPy's in float64."""
    expected = np.asarray(function(*[one.astype(np.float64) for one in inputs]))
    result = np.empty(expected.shape, np.float32 if expected.dtype.kind == "f" else expected.dtype)
    kernel(*inputs, result)
    return result, expected


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def costly_blur(x):
    y = np.tanh(np.exp(np.sin(x)))
    y = np.tanh(np.exp(y[:, :-2] + y[:, 1:-1] + y[:, 2:]))
    return y[:-2] + y[1:-1] + y[2:]


@pytest.mark.parametrize("name", FORMULAS)
def test_each_formula_of_the_benchmark_is_right(cuda, monkeypatch, name):
    monkeypatch.delenv("TENSORC_CHECK_RACES")  # which would take minutes at these sizes
    formula, device = FORMULAS[name], device_for(cuda)
    op = registry.jit(formula.using(np), name=name)
    result = op(*[tensorc.array(one, device) for one in formula.inputs()])
    assert fault(to_host(result), formula.expected()) is None


@pytest.mark.parametrize("name", ["rms_norm", "log_softmax", "column_variance", "potential"])
def test_reductions_share_one_kernel_with_what_reads_them(name):
    assert len(launches(FORMULAS[name].using(np), *FORMULAS[name].shapes)) == 1


def test_neighbouring_threads_read_neighbouring_elements():
    [long_rows] = launches(lambda x: x.sum(1), (4096, 2048))
    [short_rows] = launches(lambda x: x.sum(1), (100_000, 64))
    [columns] = launches(lambda x: x.sum(0), (64, 1_000_000))
    assert [block_of(one) for one in (long_rows, short_rows, columns)] == [
        (256, 1),  # a block for each row
        (32, 8),  # a warp for each row
        (256, 1),  # a thread for each column
    ]
    assert not ir.contains(columns, ir.Shuffle, ir.Barrier)


def test_a_few_long_rows_take_two_passes_and_fill_the_gpu():
    first, second = launches(lambda x: x.mean(), (1000, 3000))
    assert first.lengths[0].value >= 128 and second.lengths[0].value == 1
    assert len(launches(lambda x: x / x.sum(), (3_000_000,))) == 3


def test_outputs_that_reduce_the_same_rows_share_a_kernel():
    assert len(launches(lambda x: (x.min(1), x.max(1)), (500, 700))) == 1


def test_a_transpose_goes_through_shared_memory_without_bank_conflicts(emulator):
    def symmetric(x):
        return x + x.T

    [launch] = launches(symmetric, (1000, 1000))
    [copy] = shared_buffers(launch)
    assert copy.size.value == 32 * 33
    kernel = compiled(symmetric, [(1000, 1000)], emulator, is_generic=True).kernel()
    for size in (1, 32, 70):
        np.testing.assert_allclose(*run(kernel, symmetric, normal(size, size)), atol=1e-6)


def test_a_costly_stencil_is_shared_and_a_cheap_one_is_recomputed(emulator):
    [cheap] = launches(FORMULAS["harris"].using(np), (1028, 1028))
    [costly] = launches(costly_blur, (1000, 1000))
    assert (len(shared_buffers(cheap)), len(shared_buffers(costly))) == (0, 2)
    kernel = compiled(costly_blur, [(1000, 1000)], emulator, is_generic=True).kernel()
    for shape in [(3, 3), (70, 37)]:
        np.testing.assert_allclose(*run(kernel, costly_blur, normal(*shape)), rtol=1e-5)


def test_a_norm_is_right_far_from_its_hints(emulator):
    kernel = compiled(layer_norm, [(4096, 1024)], emulator, is_generic=True).kernel()
    for shape in [(1, 1), (5, 3), (3, 9001)]:
        np.testing.assert_allclose(*run(kernel, layer_norm, normal(*shape)), atol=1e-5)


def test_an_argmax_in_two_passes_takes_the_first_of_equals(emulator):
    def position(x):
        return x.argmax()

    compilation = compiled(position, [(1_000_000,)], emulator, is_generic=True)
    assert len(ir.find(compilation.function.body, ir.Launch)) == 2
    x = normal(9000)
    x[[4321, 4322, 8000]] = 7
    assert run(compilation.kernel(), position, x)[0] == 4321


@pytest.mark.parametrize(
    ("hint", "shape", "axis"),
    [((300,), (3_000_000,), 0), ((300, 10**6), (500_000, 2), 0), ((10**7,), (3_000_000,), 0)],
)
def test_a_long_sum_does_not_drift(opencl, hint, shape, axis):
    def total(x):
        return x.sum(axis)

    kernel = compiled(total, [hint], opencl, is_generic=True).kernel()
    # Equal terms round the same way at each step, so a running sum would be 3% off.
    result, expected = run(kernel, total, np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(result, expected, rtol=16 * np.finfo(np.float32).eps)


def test_threads_share_a_row_whose_length_is_data(emulator):
    M, N = te.size_var("M"), te.size_var("N")
    X, starts = te.placeholder((N,), name="X"), te.placeholder((M + 1,), "int32", "starts")

    def segment_sum(i):
        k = te.reduce_axis((starts[i], starts[i + 1]), "k")
        return te.sum(X[k], axis=k)

    token = running_config.set(Config(sizes={"M": 1000, "N": 100_000}))
    try:
        with emulator:
            s, args = registry.autoschedule([X, starts, te.compute((M,), segment_sum, "Y")])
    finally:
        running_config.reset(token)
    assert ir.contains(tensorc.lower(s, args, emulator).body, ir.Shuffle)
    x, ends, sums = np.ones(900, "float32"), np.int32([0, 0, 1, 600, 900]), np.empty(4, "float32")
    tensorc.build(s, args, emulator)(x, ends, sums)
    assert list(sums) == [0, 1, 599, 300]


def test_more_blocks_than_one_axis_of_the_grid_holds(vulkan):
    def double(x):
        return x * 2

    x = np.arange(256 * 66_000, dtype=np.float32)
    kernel = compiled(double, [(1000,)], vulkan, is_generic=True).kernel()
    np.testing.assert_array_equal(*run(kernel, double, x))
