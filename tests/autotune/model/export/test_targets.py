"""A model's library serves several CPUs, another architecture, or a GPU on the test driver."""

import platform
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tensorc
from registry.exporting import ExportError
from tensorc import Target

from support import onnx_graphs
from support.cuda_driver.child import launches, on_test_driver
from support.export import models
from support.export.cuda_caller import CudaCaller
from support.export.helpers import CLibrary, import_loader, longs
from support.requirements import require

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")

V3, V2 = "llvm -mcpu=x86-64-v3", "llvm -mcpu=x86-64-v2"


def test_each_cpu_runs_the_widest_code_that_it_can(tmp_path, monkeypatch):
    require("qemu-x86_64")
    model = onnx_graphs.compile_model(models.encoder(), target=V3)
    model.export(tmp_path, target=[V2, V3])
    program = models.build_example(tmp_path, tmp_path / "program")
    for cpu, target in {"Haswell": V3, "Nehalem": V2}.items():
        ran = models.run_example(["qemu-x86_64", "-cpu", cpu, program], tmp_path)
        assert Target(ran) == Target(target)
    words = ["n=5", "k=2", "m=3", "ids=ids", "past=past", "x=x"]
    command = ["qemu-x86_64", "-cpu", "qemu64", program, *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "which this one lacks" in done.stderr
    # The table is most of the weights, and both targets read the same copy.
    assert (tmp_path / "model.weights").stat().st_size < 1.1 * models.ROWS * 32

    def negated(program):
        assert program.plan.target == Target(V2)
        return SimpleNamespace(run=lambda x: {name: -y for name, y in model.run(x).items()})

    monkeypatch.setattr("autotune.model.export.verify.executor_for", negated)
    with pytest.raises(ExportError, match="the output y is off"):
        model.export(tmp_path, target=[V2, V3])


def test_a_model_for_another_machine_is_checked_on_this_cpu(tmp_path, monkeypatch):
    require("aarch64")
    monkeypatch.delenv("CC", raising=False)
    proto = onnx_graphs.model("float[4] x", "y = Neg(x)")
    model = onnx_graphs.compile_model(proto, target="llvm -mtriple=aarch64-linux-gnu")
    proto.graph.node[0].op_type = "Identity"  # which only the reference still reads
    with pytest.raises(ExportError, match="the output y is off"):
        model.export(tmp_path)


@pytest.mark.slow
def test_an_aarch64_library_runs_under_qemu(tmp_path, monkeypatch):
    require("aarch64")
    monkeypatch.delenv("CC", raising=False)
    with pytest.warns(UserWarning, match="this machine doesn't run it"):
        models.export(models.encoder(), tmp_path, target="llvm -mtriple=aarch64-linux-gnu")
    program = models.build_example(tmp_path, tmp_path / "program", "aarch64-linux-gnu-gcc")
    ran = models.run_example(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program], tmp_path)
    assert "aarch64" in ran


@on_test_driver()
def test_a_cuda_library_runs_on_host_or_device_memory():
    import pycuda.driver

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models.export(models.encoder(), folder, target="cuda -arch=sm_90")
        model, before = import_loader(folder / "model.py"), len(launches())
        cases = [models.feeds(k, m) for k, m in ((0, 1), (2, 3), (0, 0), (9, 40))]
        with ThreadPoolExecutor(2) as pool:  # whose threads have no current context
            for outputs, inputs in zip(pool.map(model.run, cases), cases, strict=True):
                models.assert_right(outputs, inputs)
        assert len(launches()) > before
        with pytest.raises(model.Error, match="embed"):
            model.run(models.feeds() | {"ids": np.full(5, models.ROWS)})
        library = CLibrary(folder, "model")
        context = models.open_context(library)

    with tensorc.cuda().backend():
        gpu, inputs, before = CudaCaller(library, pycuda.driver), models.feeds(), len(launches())
        given = [(gpu.put(x).value, x.nbytes) for x in inputs.values()]
        made = [(gpu.garbage(nbytes).value, nbytes) for nbytes in (640, 160)]

        def call(*tensors):
            sides = models.buffers(*tensors), models.buffers(*made)
            return library.typed("run_cuda", context, longs(5, 2, 3), *sides, gpu.stream)

        assert "x: expected a pointer to device memory" in call(*given[:2], inputs["x"])
        assert "x: the data isn't aligned to 16" in call(*given[:2], (given[2][0] + 4, 96))
        assert call(*given) == ""
        y, both = (gpu.get(c_void_p(at), (5, nbytes // 20), "f") for at, nbytes in made)
        models.assert_right({"y": y, "all": both}, inputs)
        assert {launch.stream for launch in launches()[before:]} == {gpu.stream.value}
        library.cdll.model_free_context(context)
        gpu.close()


@pytest.mark.slow
@on_test_driver(capability=80)
def test_a_gpu_that_does_not_fit_leaves_the_cpu():
    with tempfile.TemporaryDirectory() as folder:
        with pytest.warns(UserWarning, match="sm_90.* wasn't checked"):
            models.export(models.encoder(), folder, target=["cpu", "cuda -arch=sm_90"])
        model = import_loader(Path(folder, "model.py"))
    assert Target(model.target) == Target()
    models.assert_right(model.run(models.feeds()), models.feeds())
    assert not launches()
