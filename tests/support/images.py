"""These helpers build small CNNs as graphs."""

from autotune.graph.ir import call, placeholder
from tensorc import Target

from . import graph_passes

_X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
AVX2, AVX512 = Target(f"{_X86}haswell"), Target(f"{_X86}skylake-avx512")


def image(*shape, name="x"):
    return placeholder(name, "float32", shape)


def weight(*shape):
    return graph_passes.weights(*shape) / 4


def conv(x, filters, size=1, stride=1, groups=1, padding=None):
    padding = size // 2 if padding is None else padding
    attrs = {"stride": (stride,) * 2, "padding": (padding,) * 4, "dilation": (1, 1)}
    w = weight(filters, x.shape[1] // groups, size, size)
    return call("conv2d", x, w, None, None, **attrs, groups=groups)


def pool(x, op="max_pool2d"):
    attrs = {"window": (3, 3), "stride": (2, 2), "padding": (1,) * 4, "dilation": (1, 1)}
    attrs |= {"count_include_pad": False} if op == "avg_pool2d" else {}
    return call(op, x, **attrs, layout="NCHW", ceil_mode=False)


def relu(x):
    return call("maximum", x, 0)


def optimized(*outputs, target=AVX2):
    """Returns the nodes that the passes leave to compute, which must give the same results."""
    return [node for node in graph_passes.optimized(*outputs, target=target).nodes if node.inputs]
