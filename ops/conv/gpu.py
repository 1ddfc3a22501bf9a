"""On a GPU, a convolution is an implicit GEMM: a matmul that gathers its B as it fetches it."""

import math

from tensorc import te
from tensorc.nn import Conv2d
from tensorc.schedules import bind_elementwise

from ..matmul.compute import Matmul
from ..matmul.gpu import schedule_mma, schedule_simt, schedule_wgmma
from ..schedules import Scheduled, block_threads
from ..shapes import Index, unravel

COPY_THREADS = 128


def _as_matmul(conv: Conv2d) -> Matmul:
    """Returns a batch of a matmul for each group. M is its filters, and N all the output pixels."""
    pixels_shape = _, height, width = conv.batch, conv.h.out_size, conv.w.out_size
    M, K, N = conv.filters, math.prod(conv.kernel_shape), math.prod(pixels_shape)

    def weight(g: Index, f: Index, k: Index) -> te.Expr:
        return conv.weight(g * conv.filters + f, *unravel(k, conv.kernel_shape))

    def im2col(g: Index, k: Index, at: Index) -> te.Expr:
        (c, r, q), (n, y, x) = unravel(k, conv.kernel_shape), unravel(at, pixels_shape)
        y, x = conv.h.padded_index(y, r), conv.w.padded_index(x, q)
        return conv.padded(n, g * conv.channels + c, y, x)

    A = te.compute((conv.groups, M, K), weight, "filters")
    B = te.compute((conv.groups, K, N), im2col, "columns")

    def copy_to_output(C: te.Tensor) -> Scheduled:
        Y = conv.output(
            lambda n, o, y, x: C(*conv.group_and_filter(o), (n * height + y) * width + x)
        )
        s = te.create_schedule(Y.op)
        s[A].compute_inline()
        s[B].compute_inline()
        bind_elementwise(s[Y], COPY_THREADS)
        return s, [*conv.inputs, Y]

    return Matmul(A, B, (conv.groups,), M, K, N, conv.X.dtype, consumer=copy_to_output)


def schedule_implicit_gemm(conv: Conv2d) -> Scheduled:
    return schedule_simt(_as_matmul(conv))


def schedule_implicit_mma(conv: Conv2d) -> Scheduled:
    return schedule_mma(_as_matmul(conv))


def schedule_im2col_wgmma(conv: Conv2d) -> Scheduled:
    """Packs both operands first: gathering such large blocks would take minutes to compile."""
    return schedule_wgmma(_as_matmul(conv), pack=["ab"])


def schedule_direct(conv: Conv2d) -> Scheduled:
    """Gives each output a thread, for groups with too few filters for a matmul to pay."""
    acc = conv.sums()
    Y = conv.output(acc)
    s = te.create_schedule(Y.op)
    s[acc].compute_at(s[Y], bind_elementwise(s[Y], block_threads()))
    return s, [*conv.inputs, Y]
