"""These are sixteen kernels that people write themselves, since no library has them.

Each takes its array library first, and runs as it is with NumPy, PyTorch or `jax.numpy`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

TOLERANCE = 2e-4  # of an element's own magnitude, plus the mean one


class Formula(NamedTuple):
    """A Formula is a kernel's function, with the shapes of its float32 inputs."""

    function: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]

    @property
    def name(self) -> str:
        return self.function.__name__

    def using(self, library: object) -> Callable[..., Any]:
        """Returns the kernel as a function of that library's arrays alone."""
        function = self.function
        return lambda *arrays: function(library, *arrays)

    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, np.float32) for shape in self.shapes]

    def expected(self) -> np.ndarray:
        """Returns NumPy's result on the inputs in float64."""
        return self.function(np, *(one.astype(np.float64) for one in self.inputs()))


def fault(result: object, expected: np.ndarray) -> str | None:
    """Returns how a result is wrong, if it is. Indices must be exact."""
    result = np.asarray(result)
    if result.shape != expected.shape:
        return f"has the shape {result.shape}, not {expected.shape}"
    share = TOLERANCE if expected.dtype.kind == "f" else 0
    is_right = np.isclose(result, expected, rtol=share, atol=share * np.abs(expected).mean())
    return None if is_right.all() else f"is wrong in {np.sum(~is_right)} of {result.size} elements"


FORMULAS: dict[str, Formula] = {}


def kernel(*shapes):
    def add(function):
        FORMULAS[function.__name__] = Formula(function, shapes)
        return function

    return add


@kernel((512, 1024), (1024,))
def rms_norm(xp, x, w):
    return x / xp.sqrt(xp.mean(x * x, axis=1, keepdims=True) + 1e-6) * w


@kernel((256, 2048), (256, 2048))
def swiglu(xp, gate, up):
    return gate / (1 + xp.exp(-gate)) * up


@kernel((16, 256, 128), (256, 128), (256, 128))
def rotary(xp, x, cos, sin):
    return x * cos + xp.concatenate([-x[..., 64:], x[..., :64]], axis=-1) * sin


@kernel((128, 8000))
def log_softmax(xp, x):
    x = x - xp.amax(x, axis=1, keepdims=True)
    return x - xp.log(xp.sum(xp.exp(x), axis=1, keepdims=True))


@kernel((2048, 500))
def column_variance(xp, x):
    return xp.mean((x - xp.mean(x, axis=0)) ** 2, axis=0)


@kernel((400, 128), (500, 128))
def l1_distances(xp, a, b):
    return xp.sum(xp.abs(a[:, None, :] - b[None, :, :]), axis=2)


@kernel((300, 300), (300, 300))
def min_plus(xp, a, b):
    return xp.amin(a[:, :, None] + b[None, :, :], axis=1)


@kernel((8192, 32), (64, 32))
def nearest_centre(xp, points, centres):
    return xp.argmin(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2), axis=1)


@kernel((3, 2000), (2000,))
def potential(xp, position, mass):
    squares = xp.sum((position[:, :, None] - position[:, None, :]) ** 2, axis=0)
    return xp.sum(mass / xp.sqrt(squares + 0.01), axis=1)


@kernel((1028, 1028))
def harris(xp, image):
    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]

    def box(v):
        v = v[:-2] + v[1:-1] + v[2:]
        return v[:, :-2] + v[:, 1:-1] + v[:, 2:]

    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@kernel((98, 98, 98))
def heat_3d(xp, u):
    m = slice(1, -1)
    around = u[2:, m, m] + u[:-2, m, m] + u[m, 2:, m] + u[m, :-2, m] + u[m, m, 2:] + u[m, m, :-2]
    return 0.4 * u[m, m, m] + 0.1 * around


@kernel((64, 113, 113))
def max_pool(xp, x):
    x = xp.maximum(xp.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
    return xp.maximum(xp.maximum(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])


@kernel((1000, 1000), (1000, 1000))
def add_transposed(xp, a, b):
    return a + b.T


@kernel((200, 512), (1000, 512), (1000,), (200, 1000))
def linear_residual(xp, x, w, bias, residual):
    return xp.tanh(x @ w.T + bias) + residual


@kernel((128, 8, 64), (128, 8, 64))
def head_scores(xp, q, k):
    return xp.einsum("ihd,jhd->hij", q, k)


@kernel((64, 1004), (128, 64, 5))
def conv_1d(xp, x, w):
    return sum(w[:, :, t] @ x[:, t : t + 1000] for t in range(5))
