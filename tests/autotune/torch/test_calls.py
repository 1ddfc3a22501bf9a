"""A compiled graph reads tensors of any layout, on the CPU and on an emulated GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.requirements import require
from support.torch_compile import assert_as_eager, compiled, torch

# isort: split
from torch import nn, randn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from autotune.graph.ir import Graph, call, constant, placeholder
from autotune.model.compiled import CompiledGraph, Request
from autotune.torch import calls, memory, region
from autotune.torch.backend import backend
from autotune.torch.calls import TensorCall
from autotune.torch.layouts import Layout
from autotune.torch.partition import Partition
from tensorc import ArgumentError, Target, ir

pytest_plugins = ["support.region_fixtures", "support.gpu_fixtures"]

CPU = torch.device("cpu")
ROWS, COLUMNS = Layout((0, 1), {}), Layout((1, 0), {1: 77})


def centered(a, b):
    return a - (a * b.t()).sum()


@pytest.fixture(params=["native", "python", "emulator"])
def centering(request, monkeypatch):
    """Runs `centered` and a sum on the arguments 0 and 2. It expects `b` by columns."""
    target = request.getfixturevalue("emulator") if request.param == "emulator" else Target()
    if request.param == "python":
        monkeypatch.setattr(calls, "MAX_NATIVE_WORD_BYTES", 0)
    shape = ir.Var.new("n"), 4
    a, b = placeholder("a", "float32", shape), placeholder("b", "float32", shape)
    y = a - call("sum", a * b, axis=(0, 1), keepdims=False)
    graph = Graph.of(
        {"a": a, "b": b}, {"y": y, "z": call("matmul", a + b, constant(np.eye(4, dtype="f4")))}
    )
    inputs = {0: ROWS, 2: COLUMNS}
    built = CompiledGraph(graph, target, Request())
    assert built.program.arena_bytes
    return TensorCall(built, inputs, [ROWS, COLUMNS], CPU)


def check(centering, a, b):
    for _ in range(2):
        y, z = centering.run((a, None, b))
        torch.testing.assert_close((y, z), (centered(a, b), a.t() + b), atol=1e-2, rtol=1e-4)
    return y, z


def misaligned(x):
    stored = bytearray(b"\0" + x.numpy().tobytes())
    return torch.frombuffer(stored, dtype=x.dtype, offset=1).view(x.shape)


def test_any_layout_is_read_right(centering):
    a, b = randn(3, 4), randn(3, 4).t()
    others = [
        a._neg_view(),
        a.t().contiguous().t(),
        randn(3, 9)[:, 1::2],
        randn(13)[1:].view(3, 4),
        randn(1, 4).expand(3, 4),
        misaligned(a),
        nn.Parameter(a),
    ]
    for other in others:
        check(centering, a, b)
        check(centering, other, b)
        check(centering, a, other.t())
    for n in (1, 0, 5000, 3):
        check(centering, randn(n, 4), randn(4, n))
    square = randn(4, 4)
    check(centering, square, square)


def test_outputs_are_new_ordinary_tensors_with_the_traced_strides(centering):
    y, z = check(centering, randn(3, 4), randn(4, 3))
    kept = y.clone()
    assert (y.stride(), z.stride()) == ((4, 1), (1, 4)) and y._base is z._base is None
    assert check(centering, randn(1, 4), randn(4, 1))[1].stride() == (1, 77)
    check(centering, randn(3, 4), randn(4, 3))
    assert torch.equal(y, kept) and y.resize_(100).numel() == 100


@pytest.mark.parametrize("centering", ["native"], indirect=True)
def test_a_small_call_is_repeated_natively(centering):
    a, b = randn(3, 4), randn(4, 3)
    check(centering, a, b)
    centering._run_in_python = None
    check(centering, a + 1, b + 1)


def test_what_it_cant_read_is_refused(centering):
    a, b, freed = randn(3, 4), randn(4, 3), randn(4, 4)
    freed_views = freed[:3], freed[1:]
    freed.untyped_storage().resize_(0)
    with FakeTensorMode():
        fake = randn(3, 4)
    zeros = torch._efficientzerotensor(3, 4)
    for bad in (a.double(), a[:2], a[0], a.to("meta"), a.to_sparse(), zeros, fake, *freed_views):
        check(centering, a, b)
        with pytest.raises(ArgumentError):
            centering.run((bad, None, b))


@pytest.mark.parametrize("centering", ["native", "python"], indirect=True)
def test_threads_share_it(centering):
    def work(n):
        a, b = torch.full((n, 4), float(n % 7)), torch.ones(4, n)
        return all(torch.equal(centering.run((a, 0, b))[0], centered(a, b)) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [2, 3, 500, 501] * 2))


def test_reading_an_address_isnt_a_write():
    x = randn(5)[2:]
    address = x.data_ptr()
    torch._lazy_clone(x)
    for read in (memory.address_to_read, memory._address_in_storage):
        assert (read(x), read(x[:0])) == (address, 0) and torch._C._is_cow_tensor(x)


def layers():
    return nn.Sequential(nn.Embedding(9, 16), nn.LayerNorm(16), nn.Linear(16, 8), nn.GELU())


def test_cuda_tensors_are_compiled_for_their_device_with_parameters_as_inputs(emulator):
    with FakeTensorMode():
        x, w = randn(3, 16, device="cuda:0"), randn(16, 8, device="cuda:0")
        partition = Partition(make_fx(lambda x, w: (x @ w).relu(), tracing_mode="fake")(x, w))
    (part,) = partition.parts
    ours = region.Region(part, lambda tensor: True)
    assert not partition.fallbacks and not ours._weights((x, w))
    assert ours._compile((x, w), {}).plan.target.gpu


@pytest.mark.slow
def test_a_module_trains_on_the_emulator(regions, emulator, monkeypatch):
    monkeypatch.setattr(region, "target_of", lambda device: emulator)
    check_training(layers(), torch.tensor([[1, 8, 3]]))
    assert all(one.compiled.plan.target.gpu for one in regions)


def check_training(module, ids):
    outputs = [one(ids) for one in (compiled(module), module)]
    gradients = [torch.autograd.grad(y.sum(), list(module.parameters())) for y in outputs]
    torch.testing.assert_close(*zip(outputs, gradients, strict=True), atol=1e-4, rtol=1e-4)


@pytest.fixture
def gpu(regions, monkeypatch):
    monkeypatch.setenv("TENSORC_EMULATE", "0")
    require("cuda")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    if "autotune" not in torch.compiler.list_backends():  # `make gpu-check` may install nothing.
        torch._dynamo.register_backend(backend, name="autotune")
    yield torch.device("cuda", torch.cuda.device_count() - 1)
    assert regions and all(one.compiled.plan.target.gpu for one in regions)


@pytest.mark.cuda_hardware
def test_a_module_on_a_gpu(gpu):
    module, ids = layers().to(gpu), torch.tensor([[1, 8, 3]], device=gpu)
    check_training(module, ids)
    with torch.no_grad():
        for _ in range(2):
            assert_as_eager(module, (ids,), (ids[:, 1:],))
            module[2].weight.data[3, 4] += 1


@pytest.mark.cuda_hardware
def test_a_call_takes_its_turn_on_the_current_stream_and_doesnt_wait(gpu):
    fast, stream = compiled(centered), torch.cuda.Stream(gpu)
    a, b = torch.zeros(3, 4, device=gpu), torch.ones(4, 3, device=gpu)
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream(gpu))
        fast(a, b)
        torch.cuda._sleep(200_000_000)
        y = fast(a.fill_(1), b)
        assert not stream.query()
        assert y.tolist() == [[-11] * 4] * 3


@pytest.mark.cuda_hardware
def test_a_cuda_graph_captures_a_call(gpu):
    fast, graph, stream = compiled(centered), torch.cuda.CUDAGraph(), torch.cuda.Stream(gpu)
    a, b = torch.zeros(3, 4, device=gpu), torch.ones(4, 3, device=gpu)
    with torch.cuda.device(gpu):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            fast(a, b)
        with torch.cuda.graph(graph, stream=stream):
            y = fast(a, b)
        a.fill_(1)
        graph.replay()
    assert y.tolist() == [[-11] * 4] * 3
