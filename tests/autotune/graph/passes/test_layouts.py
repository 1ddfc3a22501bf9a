"""A CNN keeps one layout from end to end, and gives the same results in it."""

import math

import pytest

from autotune.graph import shapes
from autotune.graph.ir import call, constant
from tensorc import Target

from support.images import AVX2, AVX512, conv, image, optimized, pool, relu, weight


def to_nhwc(x):
    return shapes.transpose(x, [0, 2, 3, 1])


def to_nchw(x):
    return shapes.transpose(x, [0, 3, 1, 2])


def mean(x, *axes):
    return call("mean", x, axis=axes)


def layouts(nodes):
    """Returns the layouts that each convolution reads and writes."""
    attrs = [node.attrs for node in nodes if node.op == "conv2d"]
    return [(one["layout"], one["out_layout"] or one["layout"]) for one in attrs]


def copies(nodes):
    """Returns the transposes of whole images."""
    return [node for node in nodes if node.op == "transpose" and math.prod(node.shape) > 100]


def squeeze_and_excite(x):
    means = shapes.squeeze(mean(x, 2, 3), [2, 3])
    scales = shapes.matmul(means, weight(x.shape[1], x.shape[1]))
    return x * shapes.expand_dims(call("sigmoid", scales), [2, 3])


BETWEEN = {
    "pools": lambda x: pool(pool(x), "avg_pool2d"),
    "depthwise": lambda x: conv(x, x.shape[1], 3, groups=x.shape[1]),
    "constants": lambda x: (
        call("tanh", x) / weight(x.shape[1], 1, 1) + weight(6) * x + weight(6, 1)
    ),
    "squeeze and excite": squeeze_and_excite,
    "a gate for each pixel": lambda x: x * call("sigmoid", conv(x, 1)),
    "concatenation": lambda x: shapes.concatenate([conv(x, 16), x], 1),
    "a slice": lambda x: shapes.narrow(shapes.narrow(x, 1, 16, 14), 3, 5, 3, step=-2),
    "nearest pixels": lambda x: call("repeat", x, repeats=2, axis=2),
    "chosen pixels": lambda x: shapes.take(x, constant([0, 0, 5, 2]), 3),
    "padding": lambda x: call("pad", x, None, widths=((0, 0), (0, 0), (1, 2), (0, 1)), mode="edge"),
}


@pytest.mark.parametrize(
    ("target", "layout"), [(AVX2, "NCHW8c"), (AVX512, "NCHW16c")], ids=["8", "16"]
)
@pytest.mark.parametrize("between", BETWEEN)
def test_channels_stay_in_blocks_between_two_convolutions(between, target, layout):
    channels = 31  # which leaves a spare lane
    nodes = optimized(conv(BETWEEN[between](conv(image(2, 3, 6, 6), channels)), 4), target=target)
    assert (layouts(nodes)[0], layouts(nodes)[-1]) == (("NCHW", layout), (layout, "NCHW"))
    assert not copies(nodes)


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x - mean(x, 1),
        lambda x: shapes.concatenate([x, x], 1),
        lambda x: shapes.narrow(x, 1, 4, 8),
        lambda x: shapes.narrow(x, 1, 0, 7, step=2),
        lambda x: shapes.take(x, constant([9, 0, 1]), 1),
        lambda x: call("repeat", x, repeats=2, axis=1),
        lambda x: call("pad", x, None, widths=((0, 0), (0, 1), (0, 0), (0, 0)), mode="constant"),
        lambda x: shapes.broadcast_to(conv(x, 1), x.shape),
        lambda x: x * image(*x.shape, name="other"),
    ],
)
def test_a_node_that_crosses_blocks_gets_its_channels_in_order(between):
    x = pool(conv(image(1, 3, 16, 16), 15))
    nodes = optimized(conv(between(pool(x + conv(x, 15))), 4))
    assert layouts(nodes)[0] == ("NCHW", "NCHW8c")


def test_a_lone_convolution_is_not_worth_a_copy():
    nodes = optimized(conv(image(1, 8, 6, 6), 8, 3, groups=8))
    assert len(nodes) == 1 and layouts(nodes) == [("NCHW", "NCHW")]


def test_groups_that_fill_no_vector_keep_nchw():
    nodes = optimized(conv(conv(conv(image(1, 3, 6, 6), 8), 16, 3, groups=8), 4))
    assert set(layouts(nodes)) == {("NCHW", "NCHW")}


def written_in_nhwc():
    def layer(x, filters):
        x = call("pad", x, None, widths=((0, 0), (0, 1), (0, 1), (0, 0)), mode="constant")
        return to_nhwc(conv(to_nchw(x), filters, 2, padding=0)) * weight(filters) + weight(filters)

    x = relu(layer(image(1, 6, 6, 3), 8))
    x = relu(layer(x, 8) + x)
    return layer(shapes.concatenate([x, x - mean(x, 1, 2)], 3), 5)


@pytest.mark.parametrize(
    ("target", "inner"), [(AVX2, "NCHW8c"), (Target("cuda -arch=sm_80"), "NCHW")]
)
def test_the_transposes_of_a_model_in_nhwc_vanish(target, inner):
    nodes = optimized(written_in_nhwc(), target=target)
    assert layouts(nodes) == [("NHWC", inner), (inner, inner), (inner, "NHWC")]
    assert {node.op for node in nodes} == {"conv2d", "mean", "subtract", "concatenate"}


def test_convolutions_among_products_of_their_channels_take_nhwc():
    x = conv(image(1, 3, 12, 12), 8, 2, stride=2, padding=0)
    for _ in range(2):
        x = x + to_nchw(shapes.matmul(to_nhwc(conv(x, 8, 3, groups=8)), weight(8, 8)))
    nodes = optimized(mean(x, 2, 3))
    assert layouts(nodes)[-2:] == [("NHWC", "NHWC")] * 2
    assert not copies(nodes)


def test_a_sum_of_images_that_came_from_nhwc_stays_there():
    x, y = (to_nchw(image(1, 6, 6, 8, name=name)) for name in "xy")
    assert not copies(optimized(conv(x + y, 8)))


def test_1d_convolutions_stay_in_blocks_too():
    def layer(x):
        return shapes.squeeze(conv(shapes.expand_dims(x, [2]), 8), [2])

    x = relu(layer(image(2, 3, 8)) * weight(8, 1))
    nodes = optimized(layer(call("tanh", layer(x) + x) * weight(8)))
    assert layouts(nodes) == [("NCHW", "NCHW8c"), ("NCHW8c", "NCHW8c"), ("NCHW8c", "NCHW")]
    assert {node.op for node in nodes} == {"reshape", "conv2d", "tanh", "multiply"}


def test_rows_of_tokens_are_images_in_nhwc():
    x = shapes.reshape(shapes.swapaxes(image(2, 12, 8), 1, 2), [2, 8, 3, 4])
    nodes = optimized(shapes.swapaxes(shapes.reshape(conv(x, 16, 3), [2, 16, 12]), 1, 2))
    assert layouts(nodes) == [("NHWC", "NHWC")]
    assert not copies(nodes)
