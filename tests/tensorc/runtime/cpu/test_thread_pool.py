"""The thread pool runs each iteration once, whatever its threads do."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorc.errors import ArgumentError
from tensorc.runtime.cpu.threads import MAX_THREADS, get_num_threads, set_num_threads, usable_cores

from support.llvm_kernels import all_meet, count_visits, parallel_for
from support.run_script import run_script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize("threads", [2, 3, 8])
@pytest.mark.parametrize(
    "begin, end", [(0, 2), (0, 7), (-5, 1000), (2**40, 2**40 + 33), (-(2**63), 2**63 - 1)]
)
def test_chunks_tile_the_range(threads, begin, end):
    set_num_threads(threads)
    firsts, lasts, _ = zip(*sorted(parallel_for(begin, end)), strict=True)
    assert (*firsts, end) == (begin, *lasts)
    assert all(first < last for first, last in zip(firsts, lasts, strict=True))


@pytest.mark.parametrize("begin, end", [(0, 0), (5, 3)])
def test_an_empty_range_runs_nothing(begin, end):
    set_num_threads(4)
    assert parallel_for(begin, end) == []


@pytest.mark.parametrize("threads, end", [(1, 100), (4, 1)])
def test_one_thread_or_iteration_runs_inline(threads, end):
    set_num_threads(threads)
    assert parallel_for(0, end) == [(0, end, threading.get_native_id())]


def test_sleeping_workers_wake_and_keep_their_shares():
    set_num_threads(4)
    first = sorted(all_meet(4))
    assert first[0] == (0, 1, threading.get_native_id())
    time.sleep(0.02)
    assert sorted(all_meet(4)) == first


def test_a_lower_count_leaves_workers_out():
    set_num_threads(6)
    all_meet(6)
    set_num_threads(2)
    chunks = parallel_for(0, 60, lambda: time.sleep(0.0005))
    assert len({thread for _, _, thread in chunks}) <= 2


def test_a_stalled_thread_loses_its_share_and_is_waited_for():
    set_num_threads(2)
    caller = threading.get_native_id()
    stalled, rest_done, done = threading.Event(), threading.Event(), []

    def action():
        if threading.get_native_id() == caller:
            stalled.wait(30)
            done.append("caller")
            if len(done) == 5:
                rest_done.set()
        else:
            stalled.set()
            rest_done.wait(30)
            time.sleep(0.01)
            done.append("worker")

    parallel_for(0, 6, action)
    assert done == ["caller"] * 5 + ["worker"]


def test_a_loop_that_finds_the_pool_taken_runs_inline():
    set_num_threads(2)
    inner = []
    parallel_for(0, 2, lambda: inner.append([chunk[:2] for chunk in parallel_for(0, 50)]))
    assert inner == [[(0, 50)], [(0, 50)]]


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("n", [2, 13, 1001])
def test_back_to_back_loops_visit_everything_once(threads, n):
    set_num_threads(threads)
    counts = np.zeros(n, np.int32)
    count_visits().time_evaluator(number=9999)(counts)
    assert (counts == 10000).all()


def test_many_python_threads_while_the_count_changes():
    kernel = count_visits()

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(200):
            set_num_threads(int(random.integers(1, 6)))
            counts = np.zeros(random.integers(0, 5000), np.int32)
            kernel(counts)
            assert (counts == 1).all()
            time.sleep(random.random() * 2e-4)  # Catches workers as they fall asleep.

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(work, range(8)))


def test_a_child_forked_during_a_loop_gets_its_own_workers():
    script = """
        from support.llvm_kernels import all_meet, parallel_for
        set_num_threads(3)
        all_meet(3)
        # Python 3.11's own child hangs if it is forked while a native thread enters a callback.
        inside, leave = threading.Barrier(4, timeout=30), threading.Event()
        holder = threading.Thread(
            target=parallel_for, args=(0, 3, lambda: (inside.wait(), leave.wait()))
        )
        holder.start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            print(len({thread for _, _, thread in all_meet(3)}), flush=True)
            os._exit(0)
        leave.set()
        holder.join()
        print(os.waitpid(child, 0)[1], len(all_meet(3)))
    """
    assert run_script(script).split() == ["3", "0", "3"]


@linux_only
def test_workers_start_lazily_block_signals_and_go_to_sleep():
    script = """
        def status(thread):
            return dict(line.split(":", 1) for line in open(f"/proc/self/task/{thread}/status"))

        set_num_threads(4)
        kernel = count_visits()
        before = set(os.listdir("/proc/self/task"))
        kernel(np.zeros(1, np.int32))
        assert set(os.listdir("/proc/self/task")) == before
        kernel(np.zeros(3, np.int32))
        workers = set(os.listdir("/proc/self/task")) - before
        assert len(workers) == 2
        while any("sleeping" not in status(worker)["State"] for worker in workers):
            time.sleep(0.01)
        assert all(int(status(w)["SigBlk"], 16) >> (signal.SIGINT - 1) & 1 for w in workers)
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """
    run_script(script)


@linux_only
def test_a_refused_thread_means_fewer_workers():
    script = """
        kernel, counts = count_visits(), np.zeros(1000, np.int32)
        kernel(counts[:0])
        set_num_threads(16)
        room = psutil.Process().memory_info().vms + (20 << 20)  # For two stacks.
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        kernel(counts)
        kernel(counts)
        assert (counts == 2).all()
        print(psutil.Process().num_threads())
    """
    assert 1 <= int(run_script(script)) < 16


@pytest.mark.parametrize(
    "ours, openmp, expected",
    [
        ("3", "5", 3),
        (None, "5,2", 5),
        (" 7 ", None, 7),
        ("99999999999999999999999", None, MAX_THREADS),
        *[(junk, "5", 5) for junk in ("", "many", "3x", "0", "-3", "2.5")],
    ],
)
def test_the_default_comes_from_the_environment(monkeypatch, ours, openmp, expected):
    for name, value in (("TENSORC_NUM_THREADS", ours), ("OMP_NUM_THREADS", openmp)):
        monkeypatch.delenv(name, raising=False)
        if value is not None:
            monkeypatch.setenv(name, value)
    set_num_threads(np.int64(11))
    assert get_num_threads() == 11
    set_num_threads(None)
    assert get_num_threads() == expected


@linux_only
def test_the_last_default_is_the_affinity_mask():
    script = """
        print(get_num_threads())
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        set_num_threads(None)
        print(get_num_threads())
    """
    cores = usable_cores()
    assert run_script(script, OMP_NUM_THREADS="junk").split() == [str(cores), "1"]


@pytest.mark.parametrize("count", [0, -1, MAX_THREADS + 1, 2.0, "2", True])
def test_a_bad_count_is_refused(count):
    with pytest.raises(ArgumentError, match="thread count"):
        set_num_threads(count)
