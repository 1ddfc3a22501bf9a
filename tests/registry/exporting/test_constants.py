"""An entry for constants packs them once, and refuses memory that was packed in any other way."""

import json
import tempfile
from ctypes import byref, c_size_t
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ops
import registry
from registry.exporting.build import Build, KernelJob
from registry.exporting.conditions import within
from registry.exporting.plan import plan_library
from registry.selection import Choice
from tensorc import ArgumentError, Target

from support.cuda_driver.child import on_test_driver
from support.export import on_gpu
from support.export.cuda_caller import cuda_caller
from support.export.helpers import (
    HERE,
    STRICT,
    CLibrary,
    Packed,
    add_record,
    import_loader,
    once_in_a_run,
    run,
)
from support.export.with_constants import inputs, scale

W, BOTH = "scale_float32_constant_W", "scale_float32_constant_W_B"


def export_scale(folder, target="cpu"):
    db = folder.with_suffix(".db")
    add_record(db, scale, {"M": 2, "N": 100, "constant": ["W"]}, {"step": 2}, template="few_rows")
    add_record(db, scale, {"M": 9, "N": 200, "constant": ["W"]}, {"step": 4}, template="scale")
    registry.export(scale, folder, target=target, db=db, constant=["W", "B"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return once_in_a_run(tmp_path_factory.getbasetemp(), "constant_export", export_scale)


def packed_size(library, entry, *sizes):
    nbytes = c_size_t()
    return library.typed(f"{entry}_packed_size", *sizes, byref(nbytes)) or nbytes.value


def pack(library, entry, *constants):
    memory = np.empty(packed_size(library, entry, constants[0].size), np.uint8)
    packed = Packed(memory.ctypes.data, memory.size)
    packed.memory = memory
    assert not library.typed(f"{entry}_pack", *constants, constants[0].size, byref(packed))
    return packed


def test_one_packed_copy_serves_every_length_and_kernel(folder):
    library = CLibrary(folder)
    # Only at N=100 is there a kernel that reads W as it is.
    assert [packed_size(library, W, N) for N in (0, 99, 100, 200)] == [0, 1024, 1536, 1792]
    for N in (0, 100, 200):
        _, w, b, _ = inputs(1, N)
        packed, both = pack(library, W, w.copy()), pack(library, BOTH, w.copy(), b.copy())
        for M in (0, 1, 2, 9):
            x = inputs(M, N)[0]
            y, z = np.zeros((2, M, N), "float32")
            assert not library.typed(W, x, byref(packed), b, y, M, N)
            assert not library.typed(BOTH, x, byref(both), z, M, N)
            assert y.tolist() == z.tolist() == (x * w + b).tolist()


def test_a_layout_is_left_out_where_the_constant_s_sizes_rule_its_kernel_out(tmp_path, monkeypatch):
    def packed_if_short(variant, *_):
        generic = KernelJob(variant, 0, None, 1, [])
        plain = Choice(replace(variant.default, template=variant.all_templates["plain"]))
        return [replace(generic, when=within({"N": (0, 64)})), replace(generic, pinned=plain)]

    monkeypatch.setattr(Build, "_jobs_on_target", staticmethod(packed_if_short))
    registry.export((scale, {"constant": "W"}), tmp_path, target="cpu")
    library = CLibrary(tmp_path)
    # The packed copy is twice as long as the plain one, and each size has only one of them.
    assert [packed_size(library, W, N) for N in (64, 192)] == [512, 768]
    for x, w, b, expected in (inputs(3, 64), inputs(3, 192)):
        packed, y = pack(library, W, w), np.zeros_like(x)
        assert not library.typed(W, x, byref(packed), b, y, *x.shape)
        assert y.tolist() == expected.tolist()


def test_wrong_packed_memory_is_an_error(folder):
    library, (x, w, b, expected) = CLibrary(folder), inputs(3, 8)
    y, good = np.zeros_like(x), pack(library, W, w)

    def call(packed, output=y):
        return library.typed(W, x, packed and byref(packed), b, output, 3, 8)

    assert "packed is NULL" in call(None)
    assert f"holds nothing yet; fill it with myops_{W}_pack" in call(Packed(good.data, good.bytes))
    assert "made for other sizes" in call(pack(library, W, w[:7]))  # which has as many bytes
    assert "by another entry" in call(pack(library, BOTH, w, b))
    assert "has 255 bytes, and the constants need 256" in call(Packed(good.data, 255, good.key))
    assert "pointer is NULL" in call(Packed(None, good.bytes, good.key))
    assert "aligned to 16" in call(Packed(good.data + 4, good.bytes, good.key))
    assert "packed overlaps Y" in call(good, good.memory)
    assert not y.any()
    moved = good.memory.copy()
    assert not call(Packed(moved.ctypes.data, moved.size, good.key))
    assert y.tolist() == expected.tolist()

    def repack(source, N=8, packed=good):
        return library.typed(f"{W}_pack", source, N, packed and byref(packed))

    assert "W: the data pointer is NULL" in repack(None)
    assert "packed overlaps W" in repack(good.memory)
    assert "the constants need 512" in repack(np.zeros(33, "float32"), 33)
    assert "packed is NULL" in repack(w, packed=None)
    assert "a size of 0 or more" in packed_size(library, W, -1)
    assert "too large" in packed_size(library, W, 2**60)
    assert "result is NULL" in library.typed(f"{W}_packed_size", 8, None)


@pytest.mark.skipif(Target().cpu.arch != "x86_64", reason="it exports for baseline x86-64")
def test_another_cpu_level_refuses_what_was_packed(folder, tmp_path):
    export_scale(tmp_path / "baseline", "llvm -mcpu=x86-64")
    x, w, b, y = inputs(3, 8)
    packed = pack(CLibrary(tmp_path / "baseline"), BOTH, w, b)
    assert "kind of processor" in CLibrary(folder).typed(BOTH, x, byref(packed), y, 3, 8)


def test_the_loader_packs_a_constant_once(folder):
    loader, (x, w, b, expected) = import_loader(folder / "myops.py"), inputs(3, 8)
    weights, bias = loader.constant(np.repeat(w, 2)[::2]), loader.constant(b)
    assert loader.scale(x, weights, b).tolist() == expected.tolist()
    assert loader.scale(x, weights, bias).tolist() == expected.tolist()
    assert loader.scale(x, weights, loader.constant(b + 1)).tolist() == (expected + 1).tolist()
    assert loader.scale(loader.constant(x), w, bias).tolist() == expected.tolist()
    weights.array[:] = 0  # which shows whether it is read again
    assert loader.scale(x[:1], weights, b).tolist() == expected[:1].tolist()
    with pytest.raises(loader.Error, match="made from an array"):
        loader.constant([1, 2])
    with pytest.raises(loader.Error, match="a constant can't be an output"):
        loader.scale(x, weights, b, out=loader.constant(x))


def test_the_manifest_lists_entries_for_constants_apart(folder):
    (operator,) = json.loads((folder / "myops.json").read_text())["operators"]
    assert [entry["symbol"] for entry in operator["typed"]] == ["myops_scale_float32"]
    entry = next(one for one in operator["constant"] if one["constants"] == ["W", "B"])
    assert [entry[form]["signature"] for form in ("packed_size", "pack")] == [
        f"int myops_{BOTH}_packed_size(int64_t N, size_t *bytes)",
        f"int myops_{BOTH}_pack(const float *W, const float *B, int64_t N, "
        "struct myops_packed *packed)",
    ]
    assert entry["signature"] == (
        f"int myops_{BOTH}(const float *X, const struct myops_packed *packed, float *Y, "
        "int64_t M, int64_t N)"
    )


def test_a_constant_must_be_some_operator_s_input():
    with pytest.raises(ArgumentError, match="an input 'Y' to be constant; they have X, W, B"):
        plan_library([scale], "x", [Target()], constant=["W", "Y"])


def test_a_c_program_runs_dense_on_packed_weights(tmp_path, private_database):
    values = {"M": 7, "K": 37, "N": 21, "constant": ["W"]}
    add_record(private_database, ops.dense, values, {}, is_default=True)
    registry.export(ops.dense, tmp_path, target="cpu", tuned=True)
    linking = [tmp_path / "libmyops.a", "-lm", "-lpthread", "-o", tmp_path / "program"]
    run("cc", "-std=c99", *STRICT, "-I", tmp_path, HERE / "constants.c", *linking)
    run(tmp_path / "program")
    x, w = np.ones((2, 3), "float32"), np.ones((4, 3), "float32")
    with pytest.raises(ValueError, match=r"only for a constant W; pass it as constant\(array\)"):
        import_loader(tmp_path / "myops.py").dense(x, w, w[:, 0])


@on_test_driver()
def test_a_cuda_entry_packs_on_the_device_and_a_graph_can_capture_its_call():
    with tempfile.TemporaryDirectory() as folder:
        on_gpu.export_with_constants(Path(folder))
        with cuda_caller(Path(folder)) as gpu:
            on_gpu.check_constants(gpu)


@pytest.mark.parametrize("rows", [1, 7])
def test_no_template_of_a_constant_dense_needs_a_second_copy(rows):
    values = {"M": rows, "K": 64, "N": 64, "constant": ["W"]}
    variant, _ = ops.dense.resolve_sizes(values, Target())
    assert all(template.constant for template in variant.templates.values())
