"""These are ONNX Runtime's results for `MatMulNBits`, recorded so that no test needs it.

To record them again, run this file with the `bench` extra installed.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

RECORDED = Path(__file__).with_suffix(".npz")
NAMES = ["x", "packed", "scales", "zeros", "bias", "y"]


class Case(NamedTuple):
    M: int
    bits: int
    group: int
    zeros: str | None
    activations: str


CASES = {
    "-".join(map(str, case)): case
    for case in [
        Case(2, 4, 32, None, "float"),
        Case(1, 4, 32, None, "int8"),
        Case(9, 4, 16, "packed", "float"),
        Case(6, 4, 64, "packed", "int8"),
        Case(3, 4, 64, "float", "float"),
        Case(1, 8, 32, "packed", "int8"),
        Case(2, 8, 16, None, "float"),
        Case(5, 4, 16, None, "int8"),
        Case(6, 8, 128, "packed", "float"),
    ]
}


def random_inputs(case):
    """Returns three groups, which is an odd number, and of which the last is short."""
    rng, K, N = np.random.default_rng(0), 2 * case.group + 5, 11
    x, scales, bias = (rng.standard_normal(shape, np.float32) for shape in [(case.M, K), (N, 3), N])
    packed = rng.integers(0, 256, (N, 3, case.group * case.bits // 8), np.uint8)
    zeros = {
        None: None,
        "packed": rng.integers(0, 256, (N, 2 if case.bits == 4 else 3), np.uint8),
        "float": rng.uniform(0, 15, (N, 3)).astype(np.float32),
    }
    return x, packed, scales, zeros[case.zeros], bias if case.zeros else None


def matmul_nbits(case, x, packed, scales, zeros, bias):
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    weights = {"B": packed, "scales": scales, "zeros": zeros, "g_idx": None, "bias": bias}
    node = helper.make_node(
        "MatMulNBits",
        ["A", *("" if array is None else name for name, array in weights.items())],
        ["Y"],
        domain="com.microsoft",
        K=x.shape[-1],
        N=len(packed),
        bits=case.bits,
        block_size=case.group,
        accuracy_level=4 if case.activations == "int8" else 1,
    )
    A, Y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "AY")
    constants = [numpy_helper.from_array(a, name) for name, a in weights.items() if a is not None]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "product", A, Y, constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"A": x})[0]


if __name__ == "__main__":
    arrays = {}
    for key, case in CASES.items():
        inputs = random_inputs(case)
        named = zip(NAMES, [*inputs, matmul_nbits(case, *inputs)], strict=True)
        arrays |= {f"{key}.{name}": array for name, array in named if array is not None}
    np.savez_compressed(RECORDED, **arrays)
