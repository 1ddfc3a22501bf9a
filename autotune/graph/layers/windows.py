"""A window says how the kernel of a convolution or a pool moves along one axis of an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autotune.graph import shapes, sizes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call
from autotune.graph.sizes import Size


@dataclass(frozen=True)
class Window:
    """A Window has `size` taps, and takes `count` places along an axis, once that is padded."""

    size: int
    stride: int
    dilation: int
    before: Size = 0
    after: Size = 0
    count: Size = 1
    ceil_mode: bool = False  # Its last place may reach past the padding.

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def has_fixed_padding(self) -> bool:
        return isinstance(self.before, int) and isinstance(self.after, int)

    def slide(self, x: Node, axis: int, fill: float = 0) -> Node:
        """Returns the taps at each place, on a new last axis. Those outside `x` read `fill`."""
        # With ceil_mode, the last window ends less than a stride past the padding.
        padded = shapes.pad_axis(x, axis, self.before, self.after + self.stride - 1, fill)
        attrs = {"size": self.size, "stride": self.stride, "dilation": self.dilation}
        return call("windows", padded, axis=axis, count=self.count, **attrs)

    def placed(self, length: Size, before: Size, after: Size, ceil_mode: bool = False) -> "Window":
        """Returns it on an axis of this length, with this padding."""
        stride, span = self.stride, self.span
        # A last window is kept only if it starts before the image ends.
        end = sizes.minimum(after + stride - 1, span - 1) if ceil_mode else after
        count = sizes.quotient(length + before + end - span + stride, stride)
        if isinstance(count, int) and count < 0:
            raise ModelError(f"a window that spans {span} doesn't fit a length of {length}")
        return replace(self, before=before, after=after, count=count, ceil_mode=ceil_mode)


def with_fixed_padding(
    x: Node, windows: Sequence[Window], fill: float = 0
) -> tuple[Node, list[Window]]:
    """Returns `x` and its windows. Padding that depends on a dynamic length becomes part of `x`."""
    if all(one.has_fixed_padding for one in windows):
        return x, list(windows)
    widths = [(0, 0), (0, 0), *[(one.before, one.after) for one in windows]]
    padded = call("pad", x, fill, widths=widths, mode="constant")
    return padded, [replace(one, before=0, after=0) for one in windows]


def as_2d(x: Node, windows: Sequence[Window], layer: Callable[..., Node]) -> Node:
    """Returns a 2-D layer of `x`, given its stride, padding and dilation. A 1-D `x` is one row."""
    rows, columns = [Window(1, 1, 1), *windows][-2:]
    y = layer(
        x if x.ndim == 4 else shapes.expand_dims(x, [2]),
        stride=(rows.stride, columns.stride),
        padding=(rows.before, columns.before, rows.after, columns.after),
        dilation=(rows.dilation, columns.dilation),
    )
    y = assume_shape(y, [*y.shape[:2], rows.count, columns.count])
    return y if x.ndim == 4 else shapes.squeeze(y, [2])


def per_channel(values: Node, x: Node) -> Node:
    """Returns a value for each channel, in a shape that broadcasts against `x`."""
    return shapes.reshape(values, [x.shape[1], *[1] * (x.ndim - 2)])
