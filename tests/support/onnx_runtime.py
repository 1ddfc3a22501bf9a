"""Checks small ONNX models against ONNX Runtime. Importing this skips a test module without it."""

from support.onnx_graphs import assert_outputs_close, compile_model, random_inputs
from support.requirements import framework

onnxruntime = framework("onnxruntime")


def check_against_runtime(proto, feeds=None, dims=None, sizes=None, rtol=1e-4, atol=1e-5):
    """Compiles a model and asserts that it agrees, as `onnx_graphs.check` does."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    compiled, names = compile_model(proto, dims), [one.name for one in proto.graph.output]
    for lengths in sizes if isinstance(sizes, list) else [sizes]:
        arrays = random_inputs(proto, lengths or dims) | (feeds or {})
        expected = dict(zip(names, session.run(names, arrays), strict=True))
        assert_outputs_close(compiled.run(arrays), expected, rtol, atol)
