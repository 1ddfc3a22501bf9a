"""A remote runner measures kernels through a real tracker and a healthy worker."""

import json
import sys
from multiprocessing import resource_tracker

import psutil
import pytest

from autotune import TuningError
from autotune.cli import main
from autotune.remote import connect
from registry.checking.problem import Problem, make_cases
from registry.store import Status
from tensorc import ArgumentError, Target

from support.constant_operators import layer
from support.requirements import require
from support.trackers import LIMIT, cases, doubling, misbehaving


@pytest.fixture
def runner(tracker, worker, prepared):
    return prepared(tracker.address, "steady")


def test_kernels_queue_for_the_device_and_are_checked_and_timed(runner, worker):
    right, wrong = doubling(runner.target), doubling(runner.target, by=3)
    futures = [runner.submit(one, None, LIMIT) for one in (right, wrong, right)]
    first, second, third = (future.result(LIMIT) for future in futures)
    assert runner.slots == 1 and first.seconds > 0 and third.status == Status.OK
    assert second.status == Status.WRONG_ANSWER and worker.name in second.error
    assert [one.status for one in runner.compare([right, right], 0.01, LIMIT)] == [Status.OK] * 2


def test_a_worker_packs_a_constant_itself(runner):
    values = {"M": 3, "K": 20, "N": 13, "constant": ["W"]}
    variant, sizes = layer.resolve_sizes(values, runner.target)
    runner.prepare(make_cases(Problem.of(variant, sizes)), 1)
    artifact = variant.compiled(variant.default, sizes).artifact()
    result = runner.submit(artifact, None, LIMIT).result(LIMIT)
    assert artifact.packings and result.status == Status.OK, result.error


@pytest.mark.parametrize(
    ("how", "timeout", "status"),
    [("crash", LIMIT, Status.RUN_ERROR), ("hang", 0.3, Status.RUN_TIMEOUT)],
)
def test_a_bad_kernel_is_one_failed_trial(runner, worker, how, timeout, status):
    bad = runner.submit(misbehaving(runner.target, how), None, timeout)
    good = runner.submit(doubling(runner.target), None, LIMIT)
    assert bad.result(LIMIT).status == status
    assert worker.name in bad.result().error.splitlines()[0]
    assert good.result(LIMIT).status == Status.OK


def test_two_tuners_share_a_device_and_each_sends_its_cases_once(
    runner, tracker, prepared, monkeypatch
):
    from autotune.remote.client import TrackerClient

    called, call = [], TrackerClient.call
    monkeypatch.setattr(
        TrackerClient, "call", lambda *args: called.append(args[2].__name__) or call(*args)
    )
    monkeypatch.setattr("autotune.remote.runner.PART_BYTES", 5000)
    other, kernel = prepared(tracker.address, "steady"), doubling(runner.target)
    for _ in range(2):
        other.prepare(cases(1000), 1)  # two parts
        futures = [one.submit(kernel, None, LIMIT) for one in (runner, other) * 2]
        assert {future.result(LIMIT).status for future in futures} == {Status.OK}
    assert called.count("receive") == 3


def test_devices_shows_the_target_that_the_runner_uses(runner, tracker, worker, capsys):
    assert main(["devices", tracker.address, "--json"]) == 0
    (item,) = [one for one in json.loads(capsys.readouterr().out) if one["key"] == "steady"]
    assert (item["worker"], item["threads"]) == (worker.name, runner.threads)
    assert item["device"] == runner.target.device_name == Target().device_name
    assert main(["devices", tracker.address]) == 0
    assert f"--target '{runner.target}'" in capsys.readouterr().out


def test_wrong_requests_say_what_there_is(runner, tracker):
    with pytest.raises(ArgumentError, match=r"unknown key 'nope'.* has .*steady"):
        connect(tracker.address, "nope")
    with pytest.raises(ArgumentError, match=f"no 'cuda' device, only {Target().device_name}"):
        connect(tracker.address, "steady", target="cuda")
    with pytest.raises(ArgumentError, match=r"1000 threads.* at most \d+ cores"):
        runner.prepare(cases(), 1000)


@pytest.mark.parametrize(
    ("package", "who"), [("op-autotune", "worker"), ("numpy", "worker"), ("python", "the tracker")]
)
def test_a_version_mismatch_names_both_sides(tracker, worker, monkeypatch, package, who):
    from autotune.remote.devices import versions

    monkeypatch.setitem(versions(), package, "99.0")
    with pytest.raises(TuningError, match=rf"{who} .* has {package} .* \(here: 99.0\)"):
        connect(tracker.address, "steady")


def test_each_server_listens_on_one_loopback_port(tracker, worker):
    for server in (tracker, worker):
        sockets = psutil.Process(server.process.pid).net_connections()
        assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]


def test_a_plain_dask_cluster_works_and_its_client_stays_open(prepared, request):
    from distributed import Client, LocalCluster

    # The cluster's multiprocessing starts this child, and other tests assert that there is none.
    request.addfinalizer(resource_tracker._resource_tracker._stop)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, resources={"mine": 1}, **options) as plain,
        Client(plain, set_as_default=False) as client,
    ):
        runner = prepared(client, None)
        assert runner.submit(doubling(runner.target), None, LIMIT).result().status == Status.OK
        runner.close()
        assert client.submit(abs, -1).result(LIMIT) == 1


@pytest.mark.parametrize("backend", ["emulator", "opencl"])
def test_a_gpu_needs_to_be_only_on_the_worker(tracker, start, prepared, monkeypatch, backend):
    require(backend)
    monkeypatch.delenv("TENSORC_EMULATE", raising=False)
    kind, env = {
        "emulator": ("cuda", {"TENSORC_EMULATE": "1"}),
        "opencl": ("opencl", {"POCL_DEVICES": "pthread pthread"}),  # PoCL then has two
    }[backend]
    start("worker", tracker.address, "--key", backend, "--target", kind, env=env).wait()
    with monkeypatch.context() as patch:
        patch.setattr("tensorc.target.gpu_spec.find_gpu", None)  # any look at a device would fail
        runner = prepared(tracker.address, backend, target=kind)
        name, kernel = runner.target.device_name, doubling(runner.target)
    assert runner.slots == 2 or "pthread" not in name
    futures = [runner.submit(kernel, None, LIMIT) for _ in range(runner.slots)]
    assert {future.result(LIMIT).status for future in futures} == {Status.OK}
    monkeypatch.setenv("TENSORC_EMULATE", env.get("TENSORC_EMULATE", "0"))
    assert name == Target(kind).device_name


def test_without_dask_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(TuningError, match=r"pip install '\.\[remote\]' in a clone"):
        connect("never read", None)
