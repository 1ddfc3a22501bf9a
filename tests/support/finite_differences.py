"""A gradient operator is checked against finite differences of its forward operator."""

import numpy as np

from registry import grad


def floats(*shape, dtype="float64", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def is_float_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def check_gradient(op, *args, step=1e-6, tolerance=1e-6, **attrs):
    """Compares each element of each gradient with a central difference, and returns them.

    Arrays that are given by name must come in the order of their gradients.
    """
    outputs = filter(is_float_array, as_tuple(op(*args, **attrs)))
    seeds = [floats(*y.shape, dtype=y.dtype, seed=7 + at) for at, y in enumerate(outputs)]
    found = as_tuple(grad(op)(*args, *seeds, **attrs))

    def loss():
        outputs = filter(is_float_array, as_tuple(op(*args, **attrs)))
        return sum(np.sum(y * seed, dtype="d") for y, seed in zip(outputs, seeds, strict=True))

    arrays = list(filter(is_float_array, (*args, *attrs.values())))
    for at, (x, gradient) in enumerate(zip(arrays, found, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        expected = np.empty(x.shape)
        for index in np.ndindex(x.shape):
            value, losses = x[index], []
            for moved in (value + step, value - step):
                x[index] = moved
                losses.append(loss())
            x[index], expected[index] = value, (losses[0] - losses[1]) / (2 * step)
        np.testing.assert_allclose(gradient, expected, tolerance, tolerance, err_msg=f"input {at}")
    return found
