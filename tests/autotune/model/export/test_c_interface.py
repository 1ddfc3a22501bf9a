"""A model's library runs from C, and refuses bad arguments and bad weights."""

import os
import re
import shutil
import subprocess
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

from tensorc.runtime import evaluate_dim

from support import onnx_graphs
from support.export import models
from support.export.helpers import HERE, STRICT, CLibrary, longs, run
from support.export.models import buffers
from support.requirements import require


@pytest.fixture
def folder(tmp_path_factory):
    return models.shared_encoder(tmp_path_factory.getbasetemp())


@pytest.fixture
def library(folder):
    return CLibrary(folder, "model")


def test_the_library_needs_only_libc(folder):
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", folder / "libmodel.so"))
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}


def test_the_example_builds_with_cmake_and_runs(folder, tmp_path):
    require("cmake")
    run("cmake", "-S", models.EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={folder}")
    run("cmake", "--build", tmp_path)
    assert models.run_example([tmp_path / "run_model"], tmp_path)
    mistyped = subprocess.run([tmp_path / "run_model", "n=5", "why=y"], capture_output=True)
    assert mistyped.returncode == 1 and b"is named by why=y" in mistyped.stderr


def run_statically(source, folder, program, *flags):
    require("pkg-config")
    found = run("pkg-config", "--static", "--cflags", "--libs", folder / "model.pc").split()
    found[found.index("-lmodel")] = "-l:libmodel.a"
    run("cc", "-std=c11", *STRICT, HERE / source, *found, *flags, "-o", program)
    shutil.copy(folder / "model.weights", program.parent)
    run(program, timeout=120)


def test_threads_have_a_context_each_and_a_forked_child_runs_on(folder, tmp_path):
    run_statically("model_threads.c", folder, tmp_path / "program")


def test_nothing_is_allocated_once_a_kernel_has_run(tmp_path):
    body = """first = Relu(x) h = MatMul(first, w) t = Transpose(h) scores = MatMul(h, t)
        p = Softmax(scores) mixed = MatMul(p, h)
        e = Exp(mixed) s = ReduceSum(e, zero) y = Div(e, s)"""
    proto = onnx_graphs.model("float[n,64] x", body, "first, y", w=np.eye(64, dtype="f"), zero=[0])
    model = onnx_graphs.compile_model(proto, {"n": range(1, 3)})
    assert any(evaluate_dim(one, {"n": 3000}) for one in model._main.program.scratch_bytes)
    model.export(tmp_path / "out")
    wrapped = re.findall(r"^COUNT\(.*?, (\w+)", (HERE / "model_allocations.c").read_text(), re.M)
    flags = [f"-Wl,--wrap={name}" for name in wrapped]
    run_statically("model_allocations.c", tmp_path / "out", tmp_path / "program", *flags)


def test_shapes_are_given_at_any_dimensions(library):
    shape, nbytes = longs(0, 0), c_size_t()
    assert library.typed("output_shape", 1, longs(7, 3, 4), shape, byref(nbytes)) == ""
    assert (list(shape), nbytes.value) == ([7, 8], 224)
    assert library.typed("input_shape", 1, longs(4, 0, 4), shape, byref(nbytes)) == ""
    assert (list(shape), nbytes.value) == ([0, 8], 0)
    assert "below 3, got 3" in library.typed("input_shape", 3, longs(1, 0, 1), None, None)
    assert "below 2, got -1" in library.typed("output_shape", -1, longs(1, 0, 1), None, None)
    assert "dimensions are NULL" in library.typed("input_shape", 0, None, None, None)
    assert "too large" in library.typed("input_shape", 0, longs(2**62, 0, 1), None, None)


def test_a_run_refuses_bad_arguments_and_then_still_works(library):
    context, given = models.open_context(library), models.feeds()
    results = {"y": np.zeros((5, 32), "f"), "all": np.zeros((5, 8), "f")}
    x, y = given["x"].ctypes.data, results["y"].ctypes.data

    def call(dims=(5, 2, 3), **changes):
        sides = [buffers(*(changes.get(n, one) for n, one in s.items())) for s in (given, results)]
        return library.typed("run", context, longs(*dims), *sides)

    assert call((5, -1, 3)) == "model_run: k: expected a size of 0 or more, got -1"
    assert "the dimensions are too large" in call((2**62, 2**62, 2**62))
    assert re.search(r"equal.*\(with n = 6, k = 2, m = 3\)", call((6, 2, 3)))
    assert "x: got 100 bytes, and the shape (m, 8) has 96" in call(x=(x, 100))
    assert "y: got 636 bytes" in call(y=(y, 636))
    assert "x: the data pointer is NULL" in call(x=(0, 96))
    assert "x: the data isn't aligned to 4 bytes" in call(x=(x + 2, 96))
    assert "outside the address space" in call(x=(2**64 - 16, 96))
    assert "y: the output overlaps the input x" in call(x=(y + 636, 96))
    assert "all: the output overlaps the output y" in call(all=(y + 4, 160))
    assert "the inputs are NULL" in library.typed("run", context, longs(5, 2, 3), None, None)
    assert "the context is NULL" in library.typed("run", None, None, None, None)
    assert "the weights are NULL" in library.typed("create_context", None, byref(c_void_p()))
    assert "the result is NULL" in library.typed("open_weights", None, None)
    n = 2**40  # These addresses are never read.
    huge = {name: (at << 50, n * row) for at, (name, row) in enumerate(ROW_BYTES.items(), 1)}
    assert "out of memory for an arena" in call((n, 0, n), **huge)
    assert not results["y"].any()

    assert "embed" in call(ids=np.full(5, models.ROWS))
    assert call() == ""
    models.assert_right(results, given)
    library.cdll.model_free_context(context)


ROW_BYTES = {"ids": 8, "past": 0, "x": 32, "y": 128, "all": 32}


def test_any_wrong_file_is_a_clear_error(folder, library, tmp_path):
    good, path = (folder / "model.weights").read_bytes(), tmp_path / "copy"

    def opened(content=None, path=path):
        if content is not None:
            path.write_bytes(content)
        weights = c_void_p(1)
        message = library.typed("open_weights", bytes(path), byref(weights))
        assert bool(message) != bool(weights)
        library.cdll.model_close_weights(weights)
        return message

    def flipped(at):
        return good[:at] + bytes([good[at] ^ 0x80]) + good[at + 1 :]

    assert opened() == f"model_open_weights: can't open {path}: No such file or directory"
    os.mkfifo(tmp_path / "pipe")
    assert "isn't a regular file" in opened(path=tmp_path / "pipe")
    assert "isn't a file of weights" in opened(b"something else")
    assert "has format 129, and this library reads format 1" in opened(flipped(8))
    assert "another model" in opened(flipped(30))
    for length in (0, 20, 256, len(good) - 1):
        assert f"is truncated: it has {length} bytes" in opened(good[:length])
    assert "is damaged" in opened(good + b"\0")
    for at in (16, 100, *range(256, len(good), 1009), len(good) - 1):
        assert "is damaged" in opened(flipped(at))
    assert "is damaged" in opened(good[:256] + good[288:320] + good[256:288] + good[320:])
    assert opened(good) == ""


def test_opening_makes_no_page_resident_and_the_last_user_unmaps(folder, library, tmp_path):
    def resident():
        pattern = rf"{re.escape(path)}\n.*?Rss: *(\d+)"
        return re.findall(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL)

    path, weights, context = shutil.copy(folder / "model.weights", tmp_path), c_void_p(), c_void_p()
    assert library.typed("open_weights", path.encode(), byref(weights)) == ""
    assert library.typed("create_context", weights, byref(context)) == ""
    library.cdll.model_close_weights(weights)
    assert resident() == ["0"]
    library.cdll.model_free_context(context)
    assert resident() == []
