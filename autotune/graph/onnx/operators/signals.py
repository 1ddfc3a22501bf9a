"""This converter spells a short-time Fourier transform as a product with a constant matrix.

A complex number is two floats, along the last axis. A real signal has a last length of 1.
"""

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, constant, fixed

from .converters import converts, ints_in
from .windows import windows_of

MAX_FRAME_LENGTH = 4096  # The matrix, and the work of a frame, grow with its square.


@converts("STFT")
def stft(
    x: Node,
    step: Node,
    window: Node | None = None,
    length: Node | None = None,
    *,
    onesided: int = 1,
) -> Node:
    x = shapes.expand_dims(x, [2]) if x.ndim == 2 else x  # as PyTorch writes a real signal
    if x.ndim != 3 or x.shape[2] not in ((1,) if onesided else (1, 2)):
        raise ModelError(f"its signal should be [batch, length, 1], or complex if two-sided: {x}")
    if not (lengths := ints_in(length, "a frame's length") if length else window and window.shape):
        raise ModelError("it needs a window or a frame's length")
    size, parts = fixed(lengths[0], "a frame's length"), fixed(x.shape[2], "the last length")
    if size > MAX_FRAME_LENGTH:
        raise ModelError(f"a frame's length is {size}, and the limit is {MAX_FRAME_LENGTH}")
    (framing,) = windows_of(x.shape[1:2], [size], ints_in(step, "the step"))
    frames = framing.slide(shapes.widened(x), 1)
    frames = frames * shapes.widened(assume_shape(window, [size])) if window else frames
    bins = size // 2 + 1 if onesided else size
    waves = np.exp(-2j * np.pi * (np.outer(np.arange(size), np.arange(bins)) % size) / size)
    by_part = np.concatenate([waves, 1j * waves][:parts])
    matrix = constant(by_part.view(np.float64), frames.dtype)
    y = shapes.matmul(shapes.reshape(frames, [*frames.shape[:2], parts * size]), matrix)
    return shapes.astype(shapes.reshape(y, [*y.shape[:2], bins, 2]), x.dtype)
