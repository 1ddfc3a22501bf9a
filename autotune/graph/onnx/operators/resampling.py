"""These converters are for the ONNX operators that give an image other pixels.

A new pixel is a weighted sum of taps, which are the old pixels around its coordinate. Coordinates
and weights are nodes too, so they are folded for fixed lengths, and computed for dynamic ones.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, agreed, assume_shape, call, constant, fixed, known
from autotune.graph.layers.convolutions import interleaved
from autotune.graph.sizes import Size, as_size, at_least, exact_quotient, maximum, product, quotient
from tensorc import dtypes

from .converters import check_choice, converts, sizes_in

_Tap = tuple[Node, Node]  # the coordinates of old pixels, as whole floats, and their weights


def _total(terms: Sequence[Node]) -> Node:
    return reduce(Node.__add__, terms)


def _clamped(x: Node, length: Size) -> Node:
    return call("minimum", call("maximum", x, 0), as_size(length - 1))


def _is_inside(x: Node, length: Size) -> Node:
    return call("equal", x, _clamped(x, length))


def _taps(x: Node, mode: str, a: float, stretch: float = 1) -> list[_Tap]:
    """Returns the taps of the "linear" filter, or of Keys's "cubic" one with this parameter."""

    def weight(distance: Node) -> Node:
        d = call("absolute", distance) / stretch
        if mode == "linear":
            return call("maximum", 1 - d, 0)
        near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return call("where", call("less", d, 1), near, call("where", call("less", d, 2), far, 0))

    reach = math.ceil((1 if mode == "linear" else 2) * stretch)
    places = [call("floor", x) + offset for offset in range(1 - reach, reach + 1)]
    return [(place, weight(place - x)) for place in places]


class _Axis(NamedTuple):
    """An _Axis is resized from `old` pixels to `new`, by the scale `above / below`."""

    old: Size
    new: Size
    above: Size | float
    below: Size = 1


def _coordinates(y: Node, axis: _Axis, mode: str, start: float, end: float) -> Node:
    """Returns where the new pixels `y` lie among the old ones."""
    old, new, above, below = axis
    check_choice("coordinate_transformation_mode", mode, *_COORDINATE_MODES)
    if mode == "asymmetric":
        return y * below / above
    if mode in ("align_corners", "tf_crop_and_resize"):
        if new == 1 and mode == "tf_crop_and_resize":
            return (y + (start + end) / 2) * (old - 1)
        return y * (old - 1) * (end - start) / maximum(new - 1, 1) + _real(old - 1) * start
    x = (y + 0.5) * below / above - (0 if mode == "tf_half_pixel_for_nn" else 0.5)
    if mode == "half_pixel_symmetric":
        return x + (_real(old) - _real(new) * below / above) / 2
    if mode == "pytorch_half_pixel":
        return call("where", call("greater", _real(new), 1), x, 0)
    return x


def _real(size: Size) -> Node:
    return shapes.astype(constant(size), "float64")


_COORDINATE_MODES = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
    tf_half_pixel_for_nn tf_crop_and_resize""".split()  # noqa: SIM905
_ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "round_prefer_floor": lambda x: call("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: call("floor", x + 0.5),
    "floor": partial(call, "floor"),
    "ceil": partial(call, "ceil"),
}
# With a whole scale, these pairs of modes repeat each pixel.
_REPEATING = {
    ("asymmetric", "floor"),
    *itertools.product(_COORDINATE_MODES[:2], ["round_prefer_floor", "round_prefer_ceil"]),
}


def _by_scale(old: Size, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise ModelError(f"a scale should be positive, not {scale}")
    if isinstance(old, int):  # Exporters mean the float32 product: 0.7 of 10 pixels is 7.
        return _Axis(old, int(np.float32(scale) * np.float32(old)), scale)
    above, below = scale.as_integer_ratio()
    if below > 256:
        raise ModelError(f"a dynamic length can't be scaled by {scale:g} exactly; fix it")
    return _Axis(old, quotient(old * above, below), above, below)


def _by_sizes(olds: Sequence[Size], news: Sequence[Size], policy: str) -> list[_Axis]:
    check_choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return list(map(_Axis, olds, news, news, olds))
    before, after = ([fixed(n, "the aspect ratio") for n in one] for one in (olds, news))
    scale = (min if policy == "not_larger" else max)(map(Fraction, after, before))
    return [_Axis(n, int(n * scale + Fraction(1, 2)), *scale.as_integer_ratio()) for n in before]


@converts("Resize")
def resize(
    x: Node,
    roi: Node | None = None,
    scales: Node | None = None,
    sizes: Node | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Node:
    if opset < 11:
        raise ModelError("it is supported from opset 11 on")
    check_choice("mode", mode, "nearest", "linear", "cubic")
    check_choice("nearest_mode", nearest_mode, *_ROUNDINGS)
    if mode != "nearest" and x.dtype not in dtypes.FLOATS:
        raise ModelError(f"only floats can be interpolated, not {x.dtype}")
    along = [shapes.as_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    olds, transform = [x.shape[at] for at in along], coordinate_transformation_mode
    if sizes and sizes.shape == (len(along),):
        resized = _by_sizes(olds, sizes_in(sizes, "the sizes"), keep_aspect_ratio_policy)
    elif scales and scales.shape == (len(along),):
        resized = list(map(_by_scale, olds, known(scales, "the scales").tolist()))
    else:
        raise ModelError(f"it needs {len(along)} scales or sizes")
    is_crop, regions = transform == "tf_crop_and_resize", [(0.0, 1.0)] * len(along)
    if is_crop:
        if not roi or roi.shape != (2 * len(along),):
            raise ModelError(f"{transform} needs a roi of {2 * len(along)} numbers")
        regions = list(map(tuple, known(roi, "the roi").reshape(2, -1).T.tolist()))
    y, inside = x if mode == "nearest" else shapes.widened(x), []
    for at, axis, region in sorted(zip(along, resized, regions, strict=True), key=_axis_order):
        old, new, above, below = axis
        if new == old and above == below and region == (0, 1):
            continue
        factor = _whole_scale(axis)
        if mode == "nearest" and factor and (transform, nearest_mode) in _REPEATING:
            y = call("repeat", y, repeats=factor, axis=at)
            continue
        pixels = shapes.astype(shapes.indices_along(at, x.ndim, new), "float64")
        places = _coordinates(pixels, axis, transform, *region)
        inside += [_is_inside(places, old)] if is_crop else []
        if mode == "nearest":  # A scale is a float32, so a coordinate is no more exact than that.
            y = _pixels(y, _ROUNDINGS[nearest_mode](shapes.astype(places, "float32")), at)
            continue
        stretch = 1.0
        if antialias:
            scale = above if isinstance(above, float) else fixed(above, "the scale")
            stretch = max(fixed(below, "the scale") / scale, 1) if scale else 1
        taps = _taps(places, mode, cubic_coeff_a, stretch)
        if exclude_outside:
            taps = [(one, call("where", _is_inside(one, old), weight, 0)) for one, weight in taps]
        total = _total([weight for _, weight in taps])
        y = _total([_pixels(y, one, at) * shapes.astype(w / total, y.dtype) for one, w in taps])
    for is_inside in inside:
        y = call("where", is_inside, y, extrapolation_value)
    return shapes.astype(y, x.dtype)


def _axis_order(step: tuple[int, _Axis, object]) -> tuple[bool, int]:
    """Sorts the axes that shrink first to last, and then those that may grow last to first.

    The last axis's pixels are gathered one by one, so it is resized while the image is smallest.
    """
    at, axis, _ = step
    return (False, at) if at_least(axis.old, axis.new) else (True, -at)


def _whole_scale(axis: _Axis) -> int | None:
    """Returns an axis's scale, if that is a whole number."""
    old, new, above, below = axis
    factor = exact_quotient(new, old) if old != 0 else None
    return factor if isinstance(factor, int) and below * factor == above else None


def _pixels(x: Node, places: Node, axis: int) -> Node:
    """Returns the pixels at whole coordinates along an axis, or else the nearest edge's."""
    indices = _clamped(shapes.astype(places, "int64"), x.shape[axis])
    return shapes.take(x, shapes.reshape(indices, [places.shape[axis]]), axis)


@converts("Upsample")
def upsample(x: Node, scales: Node | Sequence[float], *, mode: str = "nearest") -> Node:
    return resize(
        x,
        None,
        scales if isinstance(scales, Node) else constant(np.array(scales, np.float32)),
        opset=11,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@converts("GridSample")
def grid_sample(
    x: Node,
    grid: Node,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Node:
    check_choice("mode", mode, "nearest", "linear", "cubic", "bilinear", "bicubic")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    if x.dtype not in dtypes.FLOATS or x.ndim < 3 or grid.ndim != x.ndim:
        raise ModelError(f"it takes float images and a grid of their rank, not {x} and {grid}")
    (_, C, *image), N = x.shape, agreed([x.shape[0], grid.shape[0]])
    flat = shapes.reshape(shapes.widened(x), [N, C, product(image)])
    points = assume_shape(shapes.widened(grid), [N, *grid.shape[1:-1], len(image)])
    points = shapes.reshape(points, [N, 1, product(grid.shape[1:-1]), len(image)])

    def taps(axis: int, length: Size) -> list[tuple[Node, Node, Node]]:
        """Returns each tap's offset in the image, its weight, and whether it is inside."""
        unit = shapes.take(points, constant(len(image) - 1 - axis), 3) + 1
        at = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        nearest = [(call("rint", at), constant(1, at.dtype))]
        found = []
        for place, weight in (
            nearest if mode == "nearest" else _taps(at, mode.removeprefix("bi"), -0.75)
        ):
            if padding_mode == "reflection":
                period = maximum(2 * (length - bool(align_corners)), 1)
                place = call("remainder", place, period)
                place = call("minimum", place, -place + (period - (not align_corners)))
            # The second clamp is for a NaN, which becomes any integer.
            index = _clamped(shapes.astype(_clamped(place, length), "int64"), length)
            offset = index * product(image[axis + 1 :])
            found.append((offset, shapes.astype(weight, flat.dtype), _is_inside(place, length)))
        return found

    terms = []
    for corner in itertools.product(*itertools.starmap(taps, enumerate(image))):
        offsets, weights, are_inside = zip(*corner, strict=True)
        pixel = call("take_along_axis", flat, _total(offsets), axis=2)
        for is_inside in are_inside if padding_mode == "zeros" else ():
            pixel = call("where", is_inside, pixel, 0)
        terms.append(pixel * reduce(Node.__mul__, weights))
    return shapes.astype(shapes.reshape(_total(terms), [N, C, *grid.shape[1:-1]]), x.dtype)


@converts("DepthToSpace")
def depth_to_space(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    N, C, H, W = _blocked_shape(x, blocksize, mode)
    C, block = quotient(C, blocksize**2), [blocksize] * 2
    if mode == "CRD":
        return interleaved(shapes.reshape(x, [N, C, *block, H, W]))
    return interleaved(
        shapes.transpose(shapes.reshape(x, [N, *block, C, H, W]), [0, 3, 1, 2, 4, 5])
    )


@converts("SpaceToDepth")
def space_to_depth(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    N, C, H, W = _blocked_shape(x, blocksize, mode)
    rows, columns = quotient(H, blocksize), quotient(W, blocksize)
    x = assume_shape(x, [N, C, rows * blocksize, columns * blocksize])
    blocks = shapes.reshape(x, [N, C, rows, blocksize, columns, blocksize])
    blocks = shapes.transpose(blocks, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return shapes.reshape(blocks, [N, C * blocksize**2, rows, columns])


def _blocked_shape(x: Node, blocksize: int, mode: str) -> Sequence[Size]:
    check_choice("mode", mode, "DCR", "CRD")
    if x.ndim != 4 or blocksize < 1:
        raise ModelError(
            f"it takes images in NCHW and a positive blocksize, not {x} and {blocksize}"
        )
    return x.shape
