"""Each layer imports only those before it, and heavy libraries load when first needed.

Every import counts, inside a function and under TYPE_CHECKING too.
"""

import ast
import graphlib
import re
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from support import ROOT

# The children of each package, lowest first. Its own `__init__` may import them all.
LAYERS = {
    "": "tensorc registry ops autotune",
    "tensorc": """errors dtypes support target runtime ir arith te script tir frontend
        schedules numpy nn autodiff lowering tracing analysis codegen schedule_cache driver
        contrib""",
    "autotune": """errors support search measure remote tuner ui sharing graph workloads report
        api model torch onnx_backend compat cli __main__""",
}
# What the packages above tensorc may import from it. Its docstring says what each is for.
INTERFACE = """tensorc tensorc.te tensorc.te.mma tensorc.script tensorc.script.ptx tensorc.tir
    tensorc.contrib tensorc.contrib.cblas tensorc.contrib.cublas tensorc.contrib.hipblas
    tensorc.dtypes tensorc.support tensorc.support.worker tensorc.target tensorc.runtime
    tensorc.ir tensorc.frontend tensorc.analysis tensorc.driver tensorc.schedules tensorc.numpy
    tensorc.nn tensorc.tracing tensorc.autodiff"""

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in LAYERS[""].split()
    for path in (ROOT / package).rglob("*.py")
}


def imported_names(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base


@pytest.fixture(scope="module")
def imports():
    """Maps each of our modules to those that it imports."""
    return {name: (FILES.keys() & imported_names(path)) - {name} for name, path in FILES.items()}


def child_of(package, module):
    """Returns the child of `package` that holds `module`, or None."""
    prefix = f"{package}." if package else ""
    return module.removeprefix(prefix).split(".")[0] if module.startswith(prefix) else None


@pytest.mark.parametrize("package", LAYERS)
def test_every_module_is_in_a_layer(package):
    children = {child_of(package, module) for module in FILES} - {None}
    assert children == set(LAYERS[package].split())


@pytest.mark.parametrize("package", LAYERS)
def test_a_layer_imports_nothing_that_comes_after_it(package, imports):
    rank = {child: at for at, child in enumerate(LAYERS[package].split())}
    backwards = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if (child := child_of(package, module))
        and rank.get(child_of(package, other), -1) > rank[child]
    ]
    assert not backwards


def test_the_only_import_cycle_is_inside_the_ir(imports):
    def node(module):  # nodes print themselves, and expressions and indices hold each other
        return "tensorc.ir" if module.startswith("tensorc.ir.") else module

    sorter = graphlib.TopologicalSorter()
    for module, others in imports.items():
        sorter.add(node(module), *(set(map(node, others)) - {node(module)}))
    sorter.prepare()  # raises CycleError, which lists the cycle


def test_autotune_reaches_ops_only_in_a_way_that_a_users_ops_cant_hide():
    is_importing = re.compile(r"^ *(from|import) ops\b", re.MULTILINE).search
    files = (ROOT / "autotune").rglob("*.py")
    assert [file.name for file in files if is_importing(file.read_text())] == ["from_ops.py"]


def test_the_upper_packages_import_only_the_interface_of_tensorc(imports):
    past_it = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others - set(INTERFACE.split())
        if other.startswith("tensorc") and not module.startswith("tensorc")
    ]
    assert not past_it


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import tensorc.runtime.cpu.kernel", ["tensorc.ir", "tensorc.te"]),
        ("import autotune", ["ops", "xgboost", "sqlalchemy", "llvmlite"]),
        (
            "import numpy, ops; ops.dot(numpy.ones((1, 1)), numpy.ones((1, 1)))",
            ["autotune", "xgboost", "sqlalchemy", "alembic", "tvm"],
        ),
    ],
)
def test_what_is_not_needed_is_not_loaded(code, absent):
    check = f"{code}\nimport sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not set(absent) & set(loaded)
