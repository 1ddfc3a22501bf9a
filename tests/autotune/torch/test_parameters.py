"""Parameters are compiled in once, and no change to them is missed.

Most tests compile nothing: their graph returns copies of its constants, as packing would keep them.
"""

import copy
import ctypes
import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.torch_compile import compiled, torch

# isort: split
from torch import nn

import ops
from autotune.torch import parameters
from autotune.torch.parameters import Specializer
from autotune.torch.sharing import capsules_hold_views
from autotune.torch.watching import MAX_COMPARED_BYTES

pytest_plugins = ["support.region_fixtures"]

SMALL, LARGE = 8, 128
assert 4 * SMALL**2 <= MAX_COMPARED_BYTES < 4 * LARGE**2
any_size = pytest.mark.parametrize("n", [SMALL, LARGE])


class Copies:
    def __init__(self, constants):
        self.values = {at: torch.tensor(value) for at, value in constants.items()}

    def run(self, arguments):
        return [self.values.get(at, one) for at, one in enumerate(arguments)]


class Graph:
    """Each call of it checks that it saw the present values."""

    def __init__(self, count=1):
        self.compilations = []  # the positions of each one's constants
        self.specializer = Specializer(range(count), self._compile)

    def _compile(self, arguments, constants):
        self.compilations.append(list(constants))
        return Copies(constants)

    def __call__(self, *tensors):
        for _ in range(3):  # Only the third is sure to take the fast path.
            seen = self.specializer.run(tensors)
            assert all(map(torch.equal, seen, tensors))

    @property
    def reasons(self):
        return " ".join(self.specializer.reasons.values())


def weight(n=LARGE):
    return nn.Parameter(torch.randn(n, n))


def step(module, **options):
    module.weight.grad = torch.ones_like(module.weight)
    torch.optim.SGD([module.weight], 0.1, **options).step()


def write_with_our_operator(module):
    rows = module.weight.detach()[3:4]
    ops.softmax(torch.ones_like(rows), out=rows)


def offload(module):
    storage, values = module.weight.untyped_storage(), module.weight.detach().clone()
    storage.resize_(0)
    storage.resize_(values.nbytes)
    values[3, 4] = 7
    module.weight.data.copy_(values)


CHANGES = {
    "step": step,
    "fused step": lambda m: step(m, fused=True),
    "load": lambda m: m.load_state_dict(nn.Linear(*m.weight.shape).state_dict()),
    "assign": lambda m: m.load_state_dict(nn.Linear(*m.weight.shape).state_dict(), assign=True),
    "data": lambda m: m.weight.data.mul_(2),
    "element": lambda m: m.weight.data[3, 4].zero_(),
    "other data": lambda m: setattr(m.weight, "data", m.weight.data + 1),
    "transposed": lambda m: setattr(m.weight, "data", m.weight.data.t()),
    "negated": lambda m: setattr(m, "weight", nn.Parameter(m.weight.data._neg_view())),
    "new": lambda m: setattr(m, "weight", weight(len(m.weight))),
    "numpy": lambda m: m.weight.detach().numpy()[3, 4:5].fill(7),
    "pointer": lambda m: ctypes.memset(m.weight.data_ptr() + 200, 1, 1),
    "dtype": lambda m: m.half().float(),
    "shared": lambda m: m.share_memory().weight.data[3, 4].zero_(),
    "offload": offload,
    "out": write_with_our_operator,
}


@any_size
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(change, n):
    module, graph = nn.Linear(n, n), Graph()
    graph(module.weight)
    assert graph.compilations == [[0]]
    change(module)
    graph(module.weight)
    assert len(graph.compilations) == 2


@any_size
def test_an_inference_tensor_has_no_version_and_is_watched(n):
    with torch.inference_mode():
        w, graph = weight(n), Graph()
        graph(w)
        w[3, 4] = 0
    graph(w)
    assert graph.compilations == [[0], [0]]


def test_reading_costs_no_compilation_and_moves_nothing():
    module, graph = nn.Linear(LARGE, LARGE), Graph()
    address, state = module.weight.data_ptr(), module.state_dict()
    output = module(torch.ones(LARGE, LARGE, requires_grad=True))
    if capsules_hold_views():  # The view that autograd has saved could then be a capsule's.
        output = module.weight * 2
    for read in (lambda: torch.save(state, io.BytesIO()), output.sum().backward, state.clear):
        graph(module.weight)
        read()
    copy.deepcopy(module).weight.detach().numpy().sum()
    module.weight.detach().numpy().sum()
    graph(module.weight)
    assert graph.compilations == [[0]] and module.weight.data_ptr() == address


ALIASES = {
    "numpy": lambda w: w.detach().numpy(),
    "dlpack": lambda w: torch.from_dlpack(w.detach()),
    "dlpack of itself": lambda w: torch.from_dlpack(w.requires_grad_(False)),
    "view": lambda w: w.detach()[:],
    "capsule": lambda w: torch.from_dlpack(torch.utils.dlpack.to_dlpack(w)),
}


@any_size
@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("alias_of", ALIASES.values(), ids=ALIASES)
def test_a_write_through_an_alias_that_was_kept(alias_of, is_early, n):
    w, graph = weight(n), Graph()
    if not is_early:
        graph(w)
    alias = alias_of(w)
    for value in range(3):
        graph(w)
        alias[3, 4] = value
    graph(w)


@pytest.mark.parametrize("alias", ["numpy", "dlpack"])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_alias_isnt_taken_for_a_tensor_that_autograd_saved(alias, is_frozen, request):
    w, graph = weight(), Graph()
    square, alias = w * w, ALIASES[alias](w)
    if is_frozen:
        gc.freeze()
        request.addfinalizer(gc.unfreeze)
    graph(w)
    alias[3, 4] = 7
    graph(w)
    assert square.grad_fn and graph.compilations == [[]]


@pytest.mark.skipif(capsules_hold_views(), reason="a saved view could be a capsule's")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mapped_checkpoint_moves_under_autograd_but_not_from_under_a_view(tmp_path, mode):
    torch.save([weight(), weight()], tmp_path / "w")
    a, b = torch.load(tmp_path / "w", mmap=True, weights_only=True)
    x, row, graph = weight(), b[3], Graph(2)
    loss = (nn.functional.linear(x, a) + x * b).sum()
    with mode():
        graph(a, b)
    loss.backward()
    torch.testing.assert_close(a.grad, x.sum(0).expand_as(a))
    b.data[3, 4] = 7
    assert graph.compilations == [[0]] and row[4] == 7


def test_foreign_and_shared_memory_stays_where_it_is_as_an_input(tmp_path):
    array = np.ones((LARGE, LARGE), np.float32)
    array.tofile(tmp_path / "w")
    mapped = np.memmap(tmp_path / "w", np.float32, "c", shape=array.shape)
    for owner in (array, mapped):
        w, graph = nn.Parameter(torch.from_numpy(owner)), Graph()
        graph(w)
        owner[3, 4] = 7
        graph(w)
        assert w[3, 4] == 7 and graph.compilations == [[]] and "another library" in graph.reasons
    w, graph = weight().share_memory_(), Graph()
    graph(w)
    assert graph.compilations == [[]] and "other processes" in graph.reasons


@pytest.mark.parametrize("is_inference", [False, True])
def test_a_mapped_checkpoint_is_moved_into_memory_unless_it_is_shared(tmp_path, is_inference):
    torch.save({"a": weight(), "b": weight()}, tmp_path / "w")
    with torch.inference_mode(is_inference):
        a, b = torch.load(tmp_path / "w", mmap=True, weights_only=True).values()
    array, graph = b.detach().numpy(), Graph(2)
    with torch.inference_mode(not is_inference):
        graph(a, b)
    assert graph.compilations == [[0]] and a.is_inference() == is_inference
    with torch.inference_mode(is_inference):
        a.data[3, 4] = array[3, 4] = 7
    graph(a, b)
    assert graph.compilations == [[0], [0]] and b[3, 4] == 7


def test_a_bare_pointer_that_rewrites_it_all_is_caught_by_the_sample():
    w, first, second = weight(), Graph(), Graph()
    pointer = w.data_ptr()
    first(w)
    ctypes.memset(pointer, 0, w.nbytes)
    second(w)
    first(w)


def test_one_graph_doesnt_hide_a_change_from_another():
    w, first, second = weight(), Graph(), Graph()
    first(w)
    second(w)
    w.data[3, 4] = 0
    first(w)
    second(w)


def test_a_lazy_clone_keeps_the_old_values():
    w, graph = weight(), Graph()
    clone = nn.Parameter(torch._lazy_clone(w.detach()))
    graph(w)
    w.data[3, 4] = 7
    graph(clone)
    graph(w)
    clone.data[3, 4] = 8
    graph(clone)
    assert w[3, 4] == 7


def test_a_large_buffer_can_still_be_resized():
    buffer, graph = torch.ones(LARGE, LARGE), Graph()
    graph(buffer)
    buffer.resize_(2 * LARGE, LARGE).fill_(2)
    graph(buffer)


@pytest.mark.parametrize(
    ("disturb", "count", "reason"),
    [
        (lambda w: w.data.add_(1), 3, "it keeps changing"),
        (lambda w: setattr(w, "data", w.data + 1), 5, "it keeps being replaced"),
        (torch.Tensor.data_ptr, 2, "it keeps being opened for writing"),
    ],
)
def test_what_is_often_disturbed_becomes_an_input(disturb, count, reason):
    still, moving, graph = weight(), weight(), Graph(2)
    for _ in range(12):
        graph(still, moving)
        disturb(moving)
    assert graph.compilations == [[0, 1]] * (count - 1) + [[0]] and graph.reasons == reason


def test_changing_one_after_another_takes_few_compilations():
    weights, graph = [weight(SMALL) for _ in range(12)], Graph(12)
    for one in weights:
        graph(*weights)
        one.data.add_(1)
    assert len(graph.compilations) == 6 and graph.compilations[-1] == []


def test_a_rare_change_is_packed_again(monkeypatch):
    monkeypatch.setattr(parameters, "CALLS_TO_FORGIVE", 3)
    w, graph = weight(), Graph()
    for _ in range(5):
        graph(w)
        w.data.add_(1)
    assert graph.compilations == [[0]] * 5


def test_too_many_instances_share_one_compilation(monkeypatch):
    monkeypatch.setattr(parameters, "MAX_INSTANCES", 2)
    weights, graph = [weight() for _ in range(5)], Graph()
    for one in weights:
        graph(one)
    assert graph.compilations == [[0], [0], []]


def test_threads_compile_once_and_see_a_change():
    w, graph = weight(), Graph()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(2):
            list(pool.map(graph, [w] * 16))
            w.data[3, 4] += 1
    assert graph.compilations == [[0], [0]]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(LARGE, LARGE)
        self.register_buffer("scale", torch.rand(LARGE))

    def forward(self, x):
        return self.linear(x) * self.scale.exp()


@torch.no_grad()
def test_a_module_is_packed_and_follows_its_parameters(regions):
    module, x = Block(), torch.randn(3, LARGE)
    fast = compiled(module)
    torch.testing.assert_close(fast(x), module(x))
    (region,) = regions
    first = region.compiled
    fast(x)
    assert region.compiled is first and len(first.plan.inputs) == 1
    for tensor in (module.scale, module.linear.weight, module.linear.weight):
        tensor.data.view(-1)[100] += 1
        torch.testing.assert_close(fast(x), module(x))
    assert len(region.compiled.plan.inputs) == 2
    assert list(region.unpacked.values()) == ["it keeps changing"]


@torch.no_grad()
def test_the_report_says_why_a_parameter_isnt_packed(regions, capsys):
    compiled(Block().share_memory(), options={"explain": True})(torch.randn(3, LARGE))
    assert "not packed, since other processes may write" in capsys.readouterr().err


@torch.no_grad()
@pytest.mark.skipif(torch.__version__ < "2.5", reason="it traces each instance apart")
def test_instances_share_a_graph_and_their_packed_weights_die_with_them(regions):
    modules, x = [Block() for _ in range(3)], torch.randn(3, LARGE)
    fast = compiled(lambda module, x: module(x))
    for module in modules * 2:
        torch.testing.assert_close(fast(module, x), module(x))
    (region,) = regions
    assert len(region.compiled.plan.inputs) == 1
    packed = max(region.compiled.program.weights, key=lambda one: one.nbytes)
    references = [weakref.ref(packed), weakref.ref(module.linear.weight)]
    del packed, module, modules[-1]
    gc.collect()
    assert [one() for one in references] == [None, None]
