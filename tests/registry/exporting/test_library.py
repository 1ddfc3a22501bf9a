"""The exported files work as a C programmer expects."""

import json
import os
import platform
import shutil

import numpy as np
import pytest

import registry
from registry.errors import RecordWarning
from registry.exporting import ExportError, pipeline
from registry.store import Status, Store, StoreError, Trial, Workload
from registry.variant import Candidate
from tensorc import Target, get_num_threads

from support.export import operators
from support.export.helpers import HERE, STRICT, add_record, import_loader, run, shared_export


@pytest.fixture
def folder(tmp_path_factory):
    return shared_export(tmp_path_factory.getbasetemp())


@pytest.fixture
def program(folder, tmp_path):
    linked = ["-I", folder, "-L", folder, "-lmyops", f"-Wl,-rpath,{folder}"]
    run("cc", "-std=c99", *STRICT, HERE / "program.c", "-o", tmp_path / "program", *linked)
    return tmp_path / "program"


def typed_entries(path):
    manifest = json.loads(path.read_text())
    return {entry["symbol"]: entry for op in manifest["operators"] for entry in op["typed"]}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_c_program_gets_right_answers_and_a_clear_error(program):
    def product(m, k, n):
        a, b = np.arange(m * k).reshape(m, k) % 7, np.arange(k * n).reshape(k, n) % 5
        return " ".join(map(str, [0, *(a @ b).flat]))

    tuned, untuned, by_dlpack, error, *marks = run(program).splitlines()
    assert tuned == by_dlpack == product(4, 3, 5)
    assert untuned == product(7, 2, 3)
    assert error.startswith("myops_dot: no variant has these dtypes and ranks: (2-d float32, 2-d i")
    # The tuned shape, N = 4, runs its own kernel. A config that changes the answer serves no other.
    assert marks == ["0", "10", "0"]


def test_it_needs_only_the_c_library(folder):
    needed = {line.split()[0] for line in run("ldd", folder / "libmyops.so").splitlines()}
    stems = {os.path.basename(name).split(".so")[0] for name in needed}
    assert "libc" in stems
    assert {s for s in stems if not s.startswith("ld-")} <= {
        "linux-vdso",
        "libc",
        "libm",
        "libpthread",
    }
    assert "NODELETE" in run("readelf", "-d", folder / "libmyops.so")


def test_the_manifest_lists_exactly_what_is_declared_and_visible(folder):
    manifest = json.loads((folder / "myops.json").read_text())
    entries = [e for op in manifest["operators"] for e in op["typed"] + op["dlpack"]]
    visible = run("nm", "-D", "--defined-only", "-j", folder / "libmyops.so").split()
    assert manifest["format"] == 1
    assert sorted(visible) == sorted(
        ["myops_last_error", "myops_set_num_threads", *(entry["symbol"] for entry in entries)]
    )
    declared = (folder / "myops.h").read_text().splitlines()
    assert {f"{e['signature']};" for e in entries} == {d for d in declared if d.startswith("int ")}


@pytest.mark.parametrize(
    "declaration",
    [
        "dot_float32(const float *A, const float *B, float *C, int64_t M, int64_t K, int64_t N)",
        "dot(const DLTensor *A, const DLTensor *B, DLTensor *C)",
        "dot_trans_b_True(const DLTensor *A, const DLTensor *B, DLTensor *C)",
        "dot_float16_trans_b_True(const uint16_t *A, const uint16_t *B, uint16_t *C, int64_t M, ",
        "batch_add_float32(const float *X, const float *Y, float *Z, int64_t B_X, int64_t B_Y, "
        "int64_t N)",
        "prefix_float32(const float *X, int32_t count, float scale, float *Y, int64_t N)",
        "prefix(const DLTensor *X, const DLTensor *count, const DLTensor *scale, DLTensor *Y)",
        "sum(const DLTensor *X0, DLTensor *X1, DLTensor *Y)",
        "positive_float32(const float *X, bool *Y)",
    ],
)
def test_the_header_declares_the_promised_prototypes(folder, declaration):
    assert f"\nint myops_{declaration}" in (folder / "myops.h").read_text()


def test_a_tuned_shape_links_the_code_that_was_timed(folder):
    variant, sizes = operators.dot.resolve_sizes({"M": 4, "K": 3, "N": 5}, Target())
    candidate = Candidate(variant.default.template, variant.params, "cpu", {"rows": 2}, sizes)
    timed = candidate.instantiate().compile(sizes)
    entries = typed_entries(folder / "myops.json")
    special, generic, *_ = entries["myops_dot_float32"]["kernels"]
    assert (special["sizes"], special["config"]) == (sizes, {"rows": 2})
    assert (generic["sizes"], generic["config"]) == (None, {"rows": 2})
    assert special["code_hash"] == timed.code_hash != generic["code_hash"]
    assert timed.artifact().symbol in run("nm", folder / "libmyops.so")
    assert not any(k["config"] or k["tuned"] for k in entries["myops_dot_int32"]["kernels"])


@pytest.mark.parametrize("compiler", [("cc", "-std=c99", "-xc"), ("c++", "-std=c++11", "-xc++")])
@pytest.mark.parametrize(
    ("theirs", "includes", "uses_theirs"),
    [
        (None, ["myops.h", "myops.h"], False),
        ("dlpack/dlpack.h", ["dlpack/dlpack.h", "myops.h"], True),
        ("dlpack/dlpack.h", ["myops.h", "dlpack/dlpack.h"], True),
        ("vendor/dl.h", ["vendor/dl.h", "myops.h"], True),
        ("vendor/dl.h", ["myops.h", "vendor/dl.h"], False),
    ],
)
def test_the_header_compiles(folder, tmp_path, compiler, theirs, includes, uses_theirs):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    if theirs:
        (tmp_path / theirs).parent.mkdir()
        shutil.copy(HERE / "their_dlpack.h", tmp_path / theirs)
    source = "".join(f"#include <{name}>\n" for name in includes)
    source += "int version = DLPACK_MAJOR_VERSION;\n" * uses_theirs
    source += "int call(DLTensor *t) { return myops_dot(t, t, t) + kDLCPU; }\n"
    run(*compiler, *STRICT, "-fsyntax-only", "-I", folder, "-I", tmp_path, "-", input=source)


def test_the_same_database_gives_the_same_bytes(tmp_path, private_database, monkeypatch):
    add_record(private_database, operators.marked, {"N": 4}, {"mark": 10})
    steps = []
    first = registry.export(
        [operators.marked], tmp_path / "a", "lib", "cpu", progress=lambda *step: steps.append(step)
    )
    monkeypatch.chdir(tmp_path)
    registry.export([operators.marked], "b c/d", "lib", "cpu")
    assert contents(tmp_path / "a") == contents(tmp_path / "b c/d")
    assert [path.name for path in first.files] == [
        *("liblib.so", "lib.h", "lib.json", "lib.py", "libConfig.cmake", "lib.pc", "liblib.a")
    ]
    assert sorted(first.files) == sorted((tmp_path / "a").iterdir())
    assert (first.variants, first.tuned_shapes) == (1, 1)
    assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_only_records_that_still_apply_are_exported(tmp_path, private_database):
    threads, marked = get_num_threads(), operators.marked
    add_record(private_database, marked, {"N": 4}, {"mark": 10}, threads + 8)
    add_record(private_database, marked, {"N": 4}, {"mark": 20}, threads)
    add_record(private_database, marked, {"N": 9}, {"mark": 30}, threads + 8)
    add_record(private_database, marked, {"N": 2}, {"mark": 10}, status=Status.WRONG_ANSWER)
    where = "cpu", Target().device_name, threads
    with Store(private_database) as store:
        store.add(Workload(marked.namespace, "marked", {}, {"old": 1}, *where), [Trial("a", "b")])
    with pytest.warns(RecordWarning, match="skipped a record for old=1"):
        assert registry.export([marked], tmp_path, "lib", "cpu").tuned_shapes == 2
    loader = import_loader(tmp_path / "lib.py")
    assert [loader.marked(np.zeros(n, "int32"))[0] for n in (4, 9, 2)] == [20, 30, 0]


def test_a_failed_export_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    out = tmp_path / "out"
    registry.export([operators.marked], out, "lib", "cpu")
    before = contents(out)

    def fails(error, message, **options):
        with pytest.raises(error, match=message):
            registry.export([operators.shift], out, "lib", "cpu", **options)
        assert contents(out) == before

    def break_entries(new):
        old = "return tensorc_call_typed"
        monkeypatch.setattr(pipeline, "entries_text", lambda *a: real(*a).replace(old, new + old))

    real = pipeline.entries_text
    break_entries("return 0; ")
    fails(ExportError, "lib_shift_m1 gave a wrong answer")
    break_entries("__builtin_trap(); ")
    fails(ExportError, "while calling lib_shift_m1")
    break_entries("void missing(void); missing(); ")
    fails(ExportError, "(?s)couldn't link liblib.so.*missing")

    (tmp_path / "bad.db").write_text("not a database" * 100)
    fails(StoreError, r"bad\.db", db=tmp_path / "bad.db")
    monkeypatch.setenv("CC", "no-such-compiler -O1")
    fails(ExportError, "^export needs a C compiler, and 'no-such-compiler' wasn't found; [^\n]*$")


def test_the_check_runs_in_a_process_that_has_none_of_our_packages(tmp_path, monkeypatch):
    code = "assert not {'tensorc', 'registry', 'autotune', 'llvmlite'} & set(sys.modules)\n"
    real = pipeline.loader_text
    monkeypatch.setattr(pipeline, "loader_text", lambda *args: real(*args) + code)
    registry.export(operators.marked, tmp_path, target="cpu")


def test_a_file_in_the_way_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ExportError, match="can't export to"):
        registry.export([operators.marked], tmp_path / "file")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_a_library_for_another_cpu_is_written_but_refuses_to_run(tmp_path):
    target = Target("llvm -mcpu=bdver1")
    if "fma4" in Target().features:
        pytest.skip("this CPU can run it")
    registry.export([operators.marked], tmp_path, "lib", target=target)
    with pytest.raises(ValueError, match=r"built for a CPU with \w+, which this one lacks"):
        import_loader(tmp_path / "lib.py").marked(np.zeros(3, "int32"))
