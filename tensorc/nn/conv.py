"""`Conv2d` says what a convolution computes, for `conv2d` or any algorithm to build on.

Indices are n for the image, g for the group, c for an input channel, o for an output channel, f
for a filter within its group, y and x for a pixel, and r and q for a position in the kernel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorc import ir, te
from tensorc.dtypes import FLOATS, HALVES
from tensorc.errors import DefinitionError
from tensorc.te.expr import as_index

from .activations import ACTIVATIONS
from .layouts import LAYOUTS, Index, channel_block, compute_image, image_index, image_shape

Ints: TypeAlias = int | tuple[int, ...]  # one for all sides, or one for each

MAX_ATTR = 2**20


@dataclass(frozen=True)
class SpatialDim:
    """A SpatialDim is H or W, with how the kernel moves along it."""

    in_size: Index
    kernel_size: Index
    stride: int
    dilation: int
    padding: tuple[int, int]  # before and after
    halo: Index  # the distance from the kernel's first input to its last
    out_size: Index

    @property
    def padded_size(self) -> Index:
        """Returns how much of the padded input the outputs read."""
        return te.max((self.out_size - 1) * self.stride + self.halo + 1, 0)

    def padded_index(self, out_index: Index, kernel_index: Index) -> Index:
        return out_index * self.stride + kernel_index * self.dilation


@dataclass(frozen=True)
class Conv2d:
    """A Conv2d has a convolution's tensors and sizes, and reads them alike in any layout."""

    X: te.Tensor
    weights: te.Tensor
    layout: str
    groups: int
    batch: Index
    channels: Index  # that each group reads
    filters: Index  # that each group writes
    h: SpatialDim
    w: SpatialDim
    bias: te.Tensor | None
    activation: str | None
    residual: te.Tensor | None
    out_layout: str
    negative_slope: float = 0  # of a leaky ReLU

    @property
    def inputs(self) -> list[te.Tensor]:
        tensors = self.X, self.weights, self.bias, self.residual
        return [tensor for tensor in tensors if tensor is not None]

    @property
    def acc_dtype(self) -> str:
        return "float32" if self.X.dtype in HALVES else self.X.dtype

    @property
    def kernel_shape(self) -> tuple[Index, Index, Index]:
        return self.channels, self.h.kernel_size, self.w.kernel_size

    @property
    def nchw_out_shape(self) -> tuple[Index, Index, Index, Index]:
        return self.batch, self.filters * self.groups, self.h.out_size, self.w.out_size

    def padded(self, n: Index, c: Index, y: Index, x: Index) -> te.Expr:
        """Reads the input, where y and x count from the start of its padding."""
        y, x = y - self.h.padding[0], x - self.w.padding[0]
        in_bounds = te.all(y >= 0, y < self.h.in_size, x >= 0, x < self.w.in_size)
        return te.if_then_else(in_bounds, self.X[image_index(self.layout, n, c, y, x)], 0)

    def weight(self, o: Index, c: Index, r: Index, q: Index) -> te.Expr:
        return self.weights[r, q, c, o] if self.layout == "NHWC" else self.weights[o, c, r, q]

    def group_and_filter(self, o: Index) -> tuple[Index, Index]:
        return (0, o) if self.groups == 1 else (o // self.filters, o % self.filters)

    def reduce_axes(self) -> list[te.IterVar]:
        """Returns new axes c, r and q."""
        sizes = zip("crq", self.kernel_shape, strict=True)
        return [te.reduce_axis((0, size), name) for name, size in sizes]

    def sums(self) -> te.Tensor:
        """Defines the plain sums of products, in NCHW."""
        c, r, q = self.reduce_axes()

        def element(n: Index, o: Index, y: Index, x: Index) -> te.ExprLike:
            g, _ = self.group_and_filter(o)
            y, x = self.h.padded_index(y, r), self.w.padded_index(x, q)
            pixel = self.padded(n, g * self.channels + c, y, x)
            return te.sum(pixel.astype(self.acc_dtype) * self.weight(o, c, r, q), [c, r, q])

        return te.compute(self.nchw_out_shape, element, "sums")

    def epilogue(self, total: te.Expr, n: Index, o: Index, y: Index, x: Index) -> te.Expr:
        """Returns an element of the result, from its sum of products."""
        if self.bias is not None:
            total += self.bias[o].astype(self.acc_dtype)
        if self.residual is not None:
            total += self.residual[image_index(self.out_layout, n, o, y, x)].astype(self.acc_dtype)
        if self.activation == "relu" and self.negative_slope:
            leaked = total * self.negative_slope
            return te.if_then_else(total < 0, leaked, total).astype(self.X.dtype)
        return ACTIVATIONS[self.activation](total).astype(self.X.dtype)

    def output(self, acc: Callable[[Index, Index, Index, Index], te.Expr]) -> te.Tensor:
        """Defines Y in its layout and dtype, as the epilogue of `acc(n, o, y, x)`."""
        shape = self.nchw_out_shape
        return compute_image(self.out_layout, shape, lambda *i: self.epilogue(acc(*i), *i), "Y")


def repeat(value: Ints, count: int) -> tuple[int, ...]:
    """Spells out a number or a pair as `count` numbers."""
    return (value * count)[:count] if isinstance(value, tuple) else (value,) * count


def spatial_dims(
    image: Sequence[Index], kernel: Sequence[Index], stride: Ints, padding: Ints, dilation: Ints
) -> list[SpatialDim]:
    """Returns the dimensions H and W, from the image's and the kernel's two sizes."""
    dims, sides = [], repeat(padding, 4)
    for i, (step, gap) in enumerate(zip(repeat(stride, 2), repeat(dilation, 2), strict=True)):
        halo, pads = gap * (kernel[i] - 1), (sides[i], sides[i + 2])
        outputs = te.derived_size((image[i] + sum(pads) - halo - 1) // step + 1, "outputs")
        if isinstance(outputs, int) and outputs < 0:
            raise DefinitionError(
                f"a window that spans {halo + 1} pixels doesn't fit {'HW'[i]}={image[i]} "
                f"with padding {pads}"
            )
        dims.append(SpatialDim(image[i], kernel[i], step, gap, pads, halo, outputs))
    return dims


def invalid_ints(name: str, value: object, least: int, *lengths: int) -> str | None:
    """Says what an attr should be, unless it is a number from `least` or a tuple of some."""
    parts = value if isinstance(value, tuple) and len(value) in lengths else (value,)
    if all(type(part) is int and least <= part < MAX_ATTR for part in parts):
        return None
    tuples = f", or a tuple of {' or '.join(map(str, lengths))}" if lengths else ""
    return f"{name} is a number from {least} to {MAX_ATTR - 1}{tuples}, not {value!r}"


def invalid_attr(
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: object,
    activation: object,
    out_layout: object,
    negative_slope: object = 0,
) -> str | None:
    """Says which of a convolution's attrs isn't valid, and what would be, or returns None."""
    if fault := (
        invalid_ints("stride", stride, 1, 2)
        or invalid_ints("padding", padding, 0, 2, 4)
        or invalid_ints("dilation", dilation, 1, 2)
        or invalid_ints("groups", groups, 1)
    ):
        return fault
    for name, value, choices in (
        ("layout", layout, [*LAYOUTS]),
        ("activation", activation, [*ACTIVATIONS]),
        ("out_layout", out_layout, [None, *LAYOUTS]),
    ):
        if value not in choices:
            return f"{name} is one of {choices}, not {value!r}"
    is_number = isinstance(negative_slope, int | float) and math.isfinite(negative_slope)
    if not is_number or isinstance(negative_slope, bool):
        return f"negative_slope is a finite number, not {negative_slope!r}"
    if negative_slope and activation != "relu":
        return f"negative_slope needs the activation 'relu', not {activation!r}"
    return None


def conv2d(
    x: te.Tensor,
    w: te.Tensor,
    stride: int | tuple[int, ...] = 1,
    padding: int | tuple[int, ...] = 0,
    dilation: int | tuple[int, ...] = 1,
    groups: int = 1,
    layout: str = "NCHW",
    bias: te.Tensor | None = None,
    activation: str | None = None,
    residual: te.Tensor | None = None,
    out_layout: str | None = None,
    negative_slope: float = 0,
) -> te.Tensor:
    """Returns `activation(conv(x, w) + bias + residual)`, where conv is a 2-D cross-correlation.

    Args:
        x: The images, floats in `layout`.
        w: The weights, in the dtype of `x`. They are HWIO for "NHWC", and otherwise OIHW.
        stride: A number, or one for H and one for W.
        padding: How many zeros go on each side: a number, one for H and one for W, or
            `(top, left, bottom, right)`.
        dilation: A number, or one for H and one for W.
        groups: How many groups the channels and the filters are divided into.
        layout: "NCHW", "NHWC", or with channels in blocks "NCHW8c" or "NCHW16c".
        bias: A value for each output channel, or None.
        activation: A key of `ACTIVATIONS`.
        residual: A tensor of the result's shape, or None.
        out_layout: The result's layout, if it isn't `layout`.
        negative_slope: A finite number, by which "relu" multiplies negative sums to make a leaky
            ReLU. With any other activation it must be 0.

    Raises:
        DefinitionError: An attr isn't valid, or the tensors' shapes or dtypes don't fit.
    """
    geometry = stride, padding, dilation, groups
    if fault := invalid_attr(*geometry, layout, activation, out_layout, negative_slope):
        raise DefinitionError(f"conv2d: {fault}")
    if x.dtype not in FLOATS or (x.ndim, w.ndim) != (5 if channel_block(layout) else 4, 4):
        raise DefinitionError(f"conv2d takes float images in {layout} and 4-d weights: {x}, {w}")
    is_nhwc, out_layout = layout == "NHWC", out_layout or layout
    outputs, C, KH, KW = (w.shape[i] for i in ((3, 2, 0, 1) if is_nhwc else range(4)))
    N, F, image = x.shape[0], outputs // groups, x.shape[1:3] if is_nhwc else x.shape[2:4]
    rows, columns = spatial_dims(image, (KH, KW), stride, padding, dilation)
    epilogue = bias, activation, residual, out_layout, negative_slope
    conv = Conv2d(x, w, layout, groups, N, C, F, rows, columns, *epilogue)
    for name, tensor, shape in (
        ("x", x, image_shape(layout, N, C * groups, *image)),
        ("w", w, (KH, KW, C, F * groups) if is_nhwc else (F * groups, C, KH, KW)),
        ("bias", bias, (F * groups,)),
        ("residual", residual, image_shape(out_layout, *conv.nchw_out_shape)),
    ):
        if tensor is not None and not (tensor.dtype == x.dtype and _has_shape(tensor, shape)):
            raise DefinitionError(f"conv2d: {name} must be {x.dtype} of shape {shape}: {tensor}")
    return conv.output(conv.sums())


def _has_shape(tensor: te.Tensor, shape: Sequence[Index]) -> bool:
    found, wanted = (
        [ir.Named.spelled_out(as_index(n, "a size")) for n in one] for one in (tensor.shape, shape)
    )
    return found == wanted
