"""`torch.set_num_threads` governs which records a call uses, and what tuning stores."""

import pytest

import autotune
import ops
import registry.selection
import tensorc

from support.pools import stop_sharing

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def an_unlikely_count_that_is_not_shared_yet(monkeypatch):
    monkeypatch.delenv("TENSORC_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    before = torch.get_num_threads()
    stop_sharing()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)
    stop_sharing()


def test_making_a_custom_op_shares_the_count():
    assert tensorc.get_num_threads() == 2
    autotune.torch_op(ops.add)
    assert tensorc.get_num_threads() == 3


@pytest.mark.parametrize("wrap", [lambda op: op, autotune.torch_op], ids=["direct", "custom"])
def test_a_warm_call_chooses_again_for_each_count(wrap, monkeypatch):
    choose, counts = registry.selection.choose, []

    def noting_choose(variant, sizes, threads, *rest):
        counts.append(threads)
        return choose(variant, sizes, threads, *rest)

    monkeypatch.setattr(registry.selection, "choose", noting_choose)
    add, x = wrap(ops.add), torch.ones(5)
    for count in (3, 3, 2, 2, 1, 3):
        torch.set_num_threads(count)
        assert add(x, x).tolist() == [2] * 5
    assert counts == [3, 2, 1]


def test_tuning_on_tensors_is_for_pytorchs_count(monkeypatch):
    monkeypatch.setattr("autotune.api._run", lambda tasks, *_: [tasks[0].threads])
    assert autotune.tune(ops.add, torch.ones(5), torch.ones(5), trials=1) == 3
