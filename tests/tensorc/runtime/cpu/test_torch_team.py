"""In a process that uses PyTorch, loops run on its OpenMP threads and follow its count."""

import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorc.runtime import from_torch, thread_count_of
from tensorc.runtime.cpu.library import native_function, runtime_addresses
from tensorc.runtime.cpu.threads import get_num_threads, set_num_threads, share_with_torch
from tensorc.runtime.cpu.torch_team import torch_team

from support.llvm_kernels import all_meet, count_visits, parallel_for
from support.pools import stop_sharing
from support.run_script import run_script

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Start = ctypes.CFUNCTYPE(None, Member, ctypes.c_void_p, ctypes.c_uint)


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.delenv("TENSORC_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    from_torch(torch.ones(1))
    yield
    torch.set_num_threads(before)


def on_each_member(action):
    """Runs `action` in one of OpenMP's own regions, and returns its results by thread."""
    results = {}
    member = Member(lambda _: results.update({threading.get_native_id(): action()}))
    team = torch_team()
    Start(team.start)(member, None, 0)
    member(None)
    ctypes.CFUNCTYPE(None)(team.end)()
    return results


def members():
    return set(on_each_member(lambda: None))


def threads_of(chunks):
    return {thread for _, _, thread in chunks}


def test_a_loop_runs_on_the_team():
    assert threads_of(all_meet(3)) == members()


def test_the_count_follows_pytorch_unless_ours_is_set(monkeypatch):
    for count in (1, 4, 2):
        torch.set_num_threads(count)
        assert get_num_threads() == len(threads_of(all_meet(count))) == count
    set_num_threads(5)
    torch.set_num_threads(3)
    assert get_num_threads() == 5
    set_num_threads(None)
    assert get_num_threads() == 3
    monkeypatch.setenv("TENSORC_NUM_THREADS", "7")
    set_num_threads(None)
    assert get_num_threads() == 7


def test_a_count_that_was_set_before_sharing_stays():
    stop_sharing()
    set_num_threads(5)
    share_with_torch()
    assert get_num_threads() == 5


def test_a_temporary_count_gives_way_to_pytorchs_again():
    with thread_count_of(2):
        assert get_num_threads() == 2
    torch.set_num_threads(4)
    assert get_num_threads() == 4


def test_a_shorter_loop_or_a_lower_count_leaves_the_team_whole():
    team = members()
    assert threads_of(all_meet(2)) < team
    set_num_threads(2)
    assert threads_of(parallel_for(0, 40, lambda: time.sleep(0.0005))) < team
    assert members() == team


def test_a_higher_count_uses_our_own_workers():
    set_num_threads(4)
    assert threads_of(all_meet(4)) & members() == {threading.get_native_id()}


def test_a_team_that_is_smaller_than_promised_does_all_the_work():
    eight = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: 8)
    native_function("tensorc_set_team")(*torch_team()._replace(size=eight))
    chunks = parallel_for(0, 100)
    stop_sharing()
    assert [at for first, last, _ in sorted(chunks) for at in range(first, last)] == [*range(100)]
    assert threads_of(chunks) <= members()


def test_a_loop_inside_a_parallel_region_runs_inline():
    results = on_each_member(lambda: parallel_for(0, 100))
    assert len(results) == 3
    assert all(chunks == [(0, 100, thread)] for thread, chunks in results.items())


def test_a_sequence_keeps_one_region_and_gives_each_member_its_part_of_the_loan():
    def native(name, *types):
        return ctypes.CFUNCTYPE(*types)(runtime_addresses()[f"tensorc_scratch_{name}"])

    lend = native("lend", None, ctypes.c_void_p)
    acquire = native("acquire", ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64)
    is_in_region = ctypes.CFUNCTYPE(ctypes.c_int32)(torch_team().is_active)
    team, barrier, parts, nested = members(), threading.Barrier(3, timeout=30), set(), []
    loan = (ctypes.c_int64 * 5)(0, 4096, 0, 64, 3)
    lend(loan)
    try:
        parallel_for(0, 3, lambda: (barrier.wait(), parts.add(acquire(1, 64))))
        assert is_in_region()
        time.sleep(0.01)  # in which the members fall asleep
        assert threads_of(all_meet(3)) == team
        parallel_for(0, 2, lambda: nested.append(len(parallel_for(0, 9))))
        with ThreadPoolExecutor(1) as other:
            nested.append(len(other.submit(parallel_for, 0, 9).result()))
        time.sleep(0.01)
    finally:
        lend(None)
    assert (parts, nested, is_in_region()) == ({4096, 4160, 4224}, [1, 1, 1], 0)
    assert parts.isdisjoint(on_each_member(lambda: acquire(1, 64)).values())
    assert threads_of(all_meet(3)) == team


def test_new_threads_have_pytorchs_count_and_may_call_at_once():
    kernel = count_visits()

    def call(_):
        count, visits = get_num_threads(), np.zeros(1000, np.int32)
        for _ in range(20):
            kernel(visits)
        return count, set(visits.tolist())

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call, range(3))) == [(3, {20})] * 3


def test_members_flush_subnormals_as_the_caller_does_and_only_for_the_loop():
    def flushes():
        return sys.float_info.min / 2 == 0

    before, seen, barrier = on_each_member(flushes), [], threading.Barrier(3, timeout=30)
    assert torch.set_flush_denormal(True)
    try:
        parallel_for(0, 3, lambda: (barrier.wait(), seen.append(flushes())))
    finally:
        torch.set_flush_denormal(False)
    assert seen == [True] * 3
    assert on_each_member(flushes) == before == dict.fromkeys(before, False)


@pytest.mark.parametrize("reason", ["no OpenMP", "passive"])
def test_only_the_count_is_shared_with_threads_that_never_spin(reason, monkeypatch):
    team = members()
    stop_sharing()
    if reason == "passive":
        monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    else:
        monkeypatch.setattr(torch.backends.openmp, "is_available", lambda: False)
    share_with_torch()
    assert threads_of(all_meet(3)) & team == {threading.get_native_id()}


@pytest.mark.slow
def test_importing_pytorch_changes_nothing_and_no_fork_hangs():
    script = """
        import torch
        from support.llvm_kernels import all_meet, parallel_for
        from tensorc.runtime import from_torch

        def in_child(action):
            if not (child := os.fork()):
                signal.alarm(30)
                from_torch(torch.ones(1))
                os._exit(action())
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        def threads(chunks):
            return len({thread for _, _, thread in chunks})

        torch.set_num_threads(3)
        torch.ones(1 << 20).exp()  # which starts the team
        print(get_num_threads(), in_child(lambda: threads(all_meet(3))))
        from_torch(torch.ones(1))
        print(get_num_threads(), in_child(lambda: threads(all_meet(3))))
        print(in_child(lambda: torch.set_num_threads(1) or get_num_threads()))  # as a DataLoader's
        print(threads(parallel_for(0, 30, lambda: time.sleep(0.001))))  # No other has the stack.
        print(in_child(lambda: int(torch.ones(1 << 20).exp().mean())))  # on the team that we opened
    """
    output = run_script(script, OMP_NUM_THREADS="5", OMP_STACKSIZE="256K")
    assert output.split() == ["5", "3", "3", "3", "1", "1", "2"]
