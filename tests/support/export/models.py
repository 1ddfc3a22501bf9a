"""A small model, and helpers that call a model's library as a C program would."""

import ctypes

import numpy as np

from .helpers import HERE, STRICT, once_in_a_run, run
from support import onnx_graphs

EXAMPLE = HERE.parents[2] / "examples/model"
ROWS = 3000  # of the table, which so spans two blocks of the checksum


def encoder():
    """Returns a model with an index, a packed weight, an arena and a requirement: n is k + m."""
    proto = onnx_graphs.model(
        "int64[n] ids, float[k,8] past, float[m,8] x",
        """e = Gather(table, ids) all = Concat<axis=0>(past, x) s = Add(e, all)
           h = MatMul(s, w) y = Relu(h)""",
        "y, all",
        table=(ROWS, 8),
        w=(8, 32),
    )
    proto.graph.node[0].name = "embed"
    return proto


def feeds(k=2, m=3, seed=0):
    random = np.random.default_rng(seed)
    past, x = (random.standard_normal((rows, 8), np.float32) for rows in (k, m))
    return {"ids": random.integers(0, ROWS, k + m), "past": past, "x": x}


def assert_right(outputs, inputs):
    onnx_graphs.assert_outputs_close(outputs, onnx_graphs.reference(encoder(), inputs))


def export(proto, folder, name="model", **options):
    return onnx_graphs.compile_model(proto).export(folder, name=name, **options)


def shared_encoder(base):
    """Returns the folder of one library, `model`, for all the tests that only read it."""
    return once_in_a_run(base, "shared_model", lambda out: export(encoder(), out, wheel=True))


def build_example(library, program, compiler="cc"):
    linked = ["-I", library, "-L", library, "-lmodel", f"-Wl,-rpath,{library}"]
    run(compiler, "-std=c99", *STRICT, EXAMPLE / "main.c", "-o", program, *linked)
    return program


def run_example(command, folder):
    """Runs the example on the encoder, checks its outputs, and returns the target that ran."""
    inputs = feeds()
    for name, array in inputs.items():
        array.tofile(folder / name)
    files = [f"{name}={name}" for name in (*inputs, "y", "all")]
    ran, *shapes = run(*command, "n=5", "k=2", "m=3", *files, cwd=folder).splitlines()
    assert shapes == ["y: float32 [5, 32]", "all: float32 [5, 8]"]
    assert_right({n: np.fromfile(folder / n, "f").reshape(5, -1) for n in ("y", "all")}, inputs)
    return ran.removeprefix("ran on ")


def buffers(*tensors):
    """Returns an array of `struct model_input`, from arrays or pairs of an address and bytes."""
    pairs = [(x.ctypes.data, x.nbytes) if isinstance(x, np.ndarray) else x for x in tensors]
    return (ctypes.c_size_t * (2 * len(pairs)))(*(word for pair in pairs for word in pair))


def open_context(library):
    """Returns a context of a `CLibrary`, which is now all that holds its weights."""
    weights, context = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.typed("open_weights", None, ctypes.byref(weights)) == ""
    assert library.typed("create_context", weights, ctypes.byref(context)) == ""
    library.cdll.model_close_weights(weights)
    return context
