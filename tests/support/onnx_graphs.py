"""Builds small ONNX models from text, and checks them against ONNX's reference evaluator.

    proto = model("float[n,8] x", "t = MatMul(x, w) y = Relu(t)", w=(8, 4))
    check(proto, sizes={"n": 3})
    assert ops_left(proto) == ["dense"]

Importing this skips a test module if `onnx` is missing.
"""

from importlib import import_module

import numpy as np

from tensorc import Target

from support.requirements import framework

onnx = framework("onnx")
ReferenceEvaluator = import_module("onnx.reference").ReferenceEvaluator
import_model = import_module("autotune.graph.onnx").import_model
survey_model = import_module("autotune.graph.onnx").survey_model
optimize = import_module("autotune.graph.passes").optimize
Checker = import_module("autotune.model.checking").Checker
compile_model = import_module("autotune.model.model").compile


def model(inputs, body, outputs="y", opset=20, functions="", **initializers):
    """Returns a model. Its outputs are only names, as in "y, z".

    An initializer is an array, a tuple for random float32 of that shape, or a number or a list,
    which becomes float32 or int64. The domains "com.microsoft" and "my" can be used.
    """
    opsets = f'"" : {opset}, "com.microsoft" : 1, "my" : 1'
    proto = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{opsets}]> g ({inputs}) => ({outputs}) {{ {body} }}"
        + functions
    )
    random = np.random.default_rng(0)
    for name, value in initializers.items():
        array = random.standard_normal(value) if isinstance(value, tuple) else np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def random_inputs(proto, sizes=None, seed=1):
    """Returns an array for each input. Free dimensions default to 3, and integers are 0 or 1."""
    random, arrays = np.random.default_rng(seed), {}
    weights = {one.name for one in proto.graph.initializer}
    for one in proto.graph.input:
        tensor = one.type.tensor_type
        shape = [
            dim.dim_value if dim.HasField("dim_value") else (sizes or {}).get(dim.dim_param, 3)
            for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        is_whole = dtype.kind in "biu"
        values = random.integers(0, 2, shape) if is_whole else random.standard_normal(shape)
        if one.name not in weights:
            arrays[one.name] = np.asarray(values).astype(dtype)
    return arrays


def reference(proto, feeds):
    """Returns the reference evaluator's outputs, by name."""
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(proto).run(None, feeds)
    return {one.name: np.asarray(y) for one, y in zip(proto.graph.output, results, strict=True)}


def assert_outputs_close(got, expected, rtol=1e-4, atol=1e-5):
    assert list(got) == list(expected)
    for name, want in expected.items():
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape), name
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got[name], want, err_msg=name)
        else:
            pair = got[name].astype(float), want.astype(float)
            np.testing.assert_allclose(*pair, rtol=rtol, atol=atol, err_msg=name)


def check(proto, feeds=None, dims=None, sizes=None, rtol=1e-4, atol=1e-5):
    """Compiles a model, asserts that it agrees with the reference, and returns the `Model`.

    Inputs that `feeds` lacks are random. `dims` is given to the compiler, while `sizes` only gives
    the lengths to run at; it may be a list, for several runs.
    """
    compiled = compile_model(proto, dims=dims)
    fixed = {name: size for name, size in (dims or {}).items() if isinstance(size, int)}
    for lengths in sizes if isinstance(sizes, list) else [sizes or {}]:
        arrays = random_inputs(proto, fixed | lengths) | (feeds or {})
        assert_outputs_close(compiled.run(arrays), reference(proto, arrays), rtol, atol)
    return compiled


def check_outputs(compiled, inputs, outputs=None):
    """Checks a `Model` as its export would, if the library gave these outputs or else its own."""
    checker = Checker(compiled._imported, compiled._reference, [compiled._main])
    checker(inputs, outputs or compiled.run(inputs))


def ops_of(graph):
    """Returns the functions that a graph calls, in order."""
    return [node.op for node in graph.nodes if node.op not in ("input", "constant")]


def ops_left(proto, dims=None, target=None):
    """Returns the functions that are left after the passes, in order. It compiles no kernel."""
    return ops_of(optimize(import_model(proto, dims), Target(target) if target else Target()))
