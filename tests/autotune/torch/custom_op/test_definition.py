"""Operators as PyTorch custom ops."""

import pytest

import autotune
import ops
import registry
from registry import defop, jit
from tensorc import ArgumentError, te
from tensorc.runtime.cpu.kernel import CpuKernel

from support import generated
from support.requirements import framework

torch = framework("torch")


@defop("shifted", attrs=["by", "sign"], dtype=["float32", "bfloat16"], by=[1], sign=["+", "-"])
def shifted(dtype, by, sign):
    M, N = te.size_var("M"), te.size_var("N")
    X = te.placeholder((M, N), dtype, "X")
    Y = te.compute((M, N - by), lambda i, j: X[i, j + by] if sign == "+" else -X[i, j + by], "Y")
    Z = te.compute((N, M), lambda j, i: X[i, j], "Z")
    return te.create_schedule([Y.op, Z.op]), [X, Y, Z]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_kernel_gets_the_tensors_own_memory(dtype, monkeypatch):
    x, passed, pack = torch.randn(4, 6).to(dtype), [], CpuKernel._pack

    def spy(kernel, args):
        packed = pack(kernel, args)
        passed[:] = [array.ctypes.data for array in packed[1]]
        return packed

    monkeypatch.setattr(CpuKernel, "_pack", spy)
    y, z = autotune.torch_op(shifted)(x, by=2, sign="-")
    assert passed == [tensor.data_ptr() for tensor in (x, y, z)]
    assert torch.equal(y, -x[:, 2:]) and torch.equal(z, x.T)
    assert torch.equal(autotune.torch_op(shifted)(x.T[::2])[0], x.T[::2, 1:])


def test_a_jit_function_is_registered_before_its_first_call():
    @jit
    def slopes(x, scale: float, *, step=1):
        return (x[step:] - x[:-step]) * scale, x.argmax(0)

    op = autotune.torch_op(slopes)
    compiled = torch.compile(lambda x: op(x, 0.5, step=2), backend="eager", dynamic=True)
    for x in (torch.randn(5, 3), torch.randn(7, 4)):
        torch.testing.assert_close(compiled(x), ((x[2:] - x[:-2]) / 2, x.argmax(0)))
    assert slopes(x, 2.0)[0].tolist() == op(x, 2.0)[0].tolist()

    halves = autotune.torch_op(jit(lambda *arrays: divmod(*arrays)))
    with pytest.raises(ValueError, match="returns 2 arrays"):
        halves(x, x)


def test_a_generated_operator_runs_eagerly_and_in_a_graph():
    log_softmax, x = autotune.torch_op(generated.define("log_softmax")), torch.randn(4, 70)
    for function in (log_softmax, torch.compile(log_softmax, backend="eager", fullgraph=True)):
        torch.testing.assert_close(function(x), torch.log_softmax(x, 1))


def test_opcheck():
    x = torch.randn(4, 6)
    torch.library.opcheck(autotune.torch_op(shifted), (x.T,), {"by": 2})
    torch.library.opcheck(autotune.torch_op(ops.add), (x, x[0].clone()))


def test_leading_dimensions_stay_symbolic_and_an_absent_input_keeps_its_place():
    dense, w = autotune.torch_op(ops.dense), torch.randn(5, 6)

    def model(x, residual):
        return dense(x, w, None, residual, activation="relu")

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for function, leading in ((compiled, (2, 3)), (compiled, (4, 7)), (model, ())):
        x, residual = torch.randn(*leading, 6), torch.randn(*leading, 5)
        torch.testing.assert_close(function(x, residual), (x @ w.T).relu() + residual)


def test_a_constant_is_refused_with_advice():
    with pytest.raises(ArgumentError, match="not constants; call the operator itself"):
        autotune.torch_op(ops.dense)(torch.ones(2, 3), registry.constant(torch.ones(4, 3)))


def test_one_compiled_graph_takes_any_shape():
    from torch._dynamo.testing import CompileCounterWithBackend

    shift, dense, total = map(autotune.torch_op, (shifted, ops.dense, ops.sum))
    w = torch.nn.Parameter(torch.randn(5, 6))

    def model(x):
        y, z = shift(dense(x, w, activation="relu"), by=2)
        return total(y, axis=1) + total(z, axis=(0, 1))

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for rows in (3, 9, 4):
        x = torch.randn(rows, 6)
        y = (x @ w.T).relu()
        torch.testing.assert_close(compiled(x), y[:, 2:].sum(1) + y.sum())
    assert counter.frame_count == 1


def test_shapes_need_no_data():
    x, w = torch.empty(2, 4, 9, 9, device="meta"), torch.empty(6, 2, 3, 3, device="meta")
    conv2d = autotune.torch_op(ops.conv2d)
    assert conv2d(x, w, stride=(2, 1), padding=1, groups=2).shape == (2, 6, 5, 9)
    assert autotune.torch_op(ops.less)(x, x[0]).dtype == torch.bool
    with pytest.raises(ValueError, match="expected shape"):
        conv2d(x, w)


def test_a_users_kernel_replaces_ours_even_after_warm_calls():
    op, x = autotune.torch_op(jit(lambda x: x * 2, name="replaced")), torch.ones(3)
    assert [op(x).tolist() for _ in range(2)] == [[2] * 3] * 2
    torch.library.register_kernel(op, "cpu", lambda x: x * 5)
    assert isinstance(op, torch.library.CustomOpDef) and op(x).tolist() == [5] * 3
    with torch.inference_mode():
        assert op(x).tolist() == [5] * 3


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("key", ["CPU", "AutogradCPU", "AutocastCPU"])
def test_a_library_replaces_a_kernel_for_as_long_as_it_lives(key, private_catalog):
    # An op of its own, since under a dispatch mode PyTorch goes on calling the replacement.
    op, x = autotune.torch_op(jit(lambda a, b: a * b, name=f"product_{key}")), torch.ones(3)
    dispatched = getattr(torch.ops.autotune, op._name)
    with torch.autocast("cpu", enabled=key == "AutocastCPU"):
        assert [op(x, x).tolist() for _ in range(2)] == [[1] * 3] * 2
        with torch.library._scoped_library("autotune", "FRAGMENT") as library:
            library.impl(op._name, lambda a, b: a * 5, key)
            assert op(x, x).tolist() == dispatched(x, x).tolist() == [5] * 3
        assert op(x, x).tolist() == [1] * 3


def test_dynamo_compiles_no_kernel_that_a_skipped_frame_calls():
    from torch._dynamo.utils import counters

    autotune.torch_op(ops.add)

    @torch.compile(backend="eager")
    def doubled(x):
        for _ in range(2):
            torch._dynamo.graph_break()  # in a loop, so the whole frame is skipped
            x = torch.ops.autotune.ops_add(x, x)
        return x

    before = counters["frames"]["total"]
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert doubled(torch.ones(3)).tolist() == [4] * 3
    assert counters["frames"]["total"] <= before + 2  # its own, in each mode


HEADS, IMAGES = (1, 2, 3, 8), (1, 2, 4, 4)
# The shapes of each built-in's inputs. Any other takes two matrices.
SHAPES = {
    "attention": [HEADS] * 3,
    "batch_matmul": [(2, 3, 4), (1, 4, 3)],
    "conv2d": [IMAGES, (3, 2, 3, 3)],
    "dense": [(2, 3, 4), (5, 4), (5,)],
    "layer_norm": [(3, 4), (4,), (4,)],
    "rms_norm": [(3, 4), (4,)],
    "rotary": [HEADS, (3, 4), (3, 4)],
    **{name: [IMAGES] for name in ("avg_pool2d", "max_pool2d")},
    **{name: [(3, 32)] for name in ("max", "quantize", "softmax", "sum", "take")},
    "dense_quantized": [(3, 32)],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ops.__all__)
def test_opcheck_on_each_built_in(name):
    op = autotune.torch_op(getattr(ops, name))
    args = [torch.randn(shape) for shape in SHAPES.get(name, [(4, 4)] * 2)]
    for one in args:
        one.requires_grad_(name != "quantize")
    if name == "take":
        args.append(torch.tensor([2, 0, 2]))
    if name == "dense_quantized":
        args += autotune.torch_op(ops.quantize)(torch.randn(5, 32))
    torch.library.opcheck(op, tuple(args))
