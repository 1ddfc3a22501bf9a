"""`compile` turns a model's file into a `Model`."""

import math
import os
from collections.abc import Mapping

import numpy as np
import onnx

import registry
from autotune.graph.folding import Array
from autotune.graph.ir import Graph
from autotune.graph.lowering import lower
from autotune.graph.onnx import import_model
from autotune.graph.passes import optimize
from autotune.graph.plan import Buffer
from registry.selection import kernel_for_call
from tensorc import ArgumentError, Target, dtypes
from tensorc.runtime import Param, Signature, bind_sizes, evaluate_dim


def compile(
    model: str | os.PathLike[str] | onnx.ModelProto, dims: Mapping[str, int | range] | None = None
) -> "Model":
    """Returns an ONNX model, compiled."""
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    fixed = {name: size for name, size in (dims or {}).items() if isinstance(size, int)}
    return Model(import_model(proto, fixed), Target())


class Model:
    """A Model runs a graph's plan."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph = optimize(graph, target)
        self.plan = lower(self.graph, target)
        self._constants: dict[Buffer, object] = {}

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the outputs, by name."""
        plan = self.plan
        signature = Signature(
            tuple(Param(b.name, b.dtype, b.shape) for b in plan.inputs), plan.dims
        )
        dims = bind_sizes(signature, [inputs[one.name].shape for one in plan.inputs])
        for a, b in plan.requirements:
            if evaluate_dim(a, dims) != evaluate_dim(b, dims):
                raise ArgumentError(f"{a} must equal {b}")
        arrays = {one: np.ascontiguousarray(inputs[one.name]) for one in plan.inputs}

        def array_of(buffer: Buffer) -> Array:
            if buffer not in arrays:
                shape = [evaluate_dim(length, dims) for length in buffer.shape]
                value = buffer.value
                arrays[buffer] = (
                    np.empty(shape, dtypes.to_numpy(buffer.dtype)) if value is None else value
                )
            return arrays[buffer]

        for call in plan.calls:
            sizes = {name: evaluate_dim(dim, dims) for name, dim in call.sizes.items()}
            args: list[object] = []
            for param, operand in zip(call.variant.signature.params, call.operands, strict=True):
                shape = [evaluate_dim(length, sizes) for length in param.shape or ()]
                if param.name in call.variant.constants:
                    if operand.buffer not in self._constants:
                        value = array_of(operand.buffer).reshape(shape)
                        self._constants[operand.buffer] = registry.constant(value)
                    args.append(self._constants[operand.buffer])
                    continue
                flat = array_of(operand.buffer).reshape(-1)[evaluate_dim(operand.offset, dims) :]
                if operand.strides is None:
                    args.append(flat[: math.prod(shape)].reshape(shape))
                else:
                    steps = [
                        evaluate_dim(one, dims) * flat.itemsize for one in (*operand.strides, 1)
                    ]
                    args.append(np.lib.stride_tricks.as_strided(flat, shape, steps))
            kernel_for_call(call.variant.for_sizes(sizes), sizes)(*args)
        return {one.name: array_of(one) for one in plan.outputs}
