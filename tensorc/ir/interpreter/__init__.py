"""The interpreter defines what the IR means by running it, and stops at anything undefined.

It traps accesses out of bounds, reads of uninitialized memory, misaligned copies, races between
iterations, blocks or threads, barriers and collective instructions that some threads miss, and
deadlocks. It knows none of a target's own functions.

It ignores layouts, so tensor cores and TMA run only before buffers are flattened. Asynchronous
instructions finish at once, which leaves their fences and waits for the emulator to check.
"""

from collections.abc import Sequence

import numpy as np

from tensorc import ir

from .evaluator import CallFailed, Evaluator, Value, typed
from .machine import Machine
from .memory import Memory, UndefinedBehaviour

__all__ = ["CallFailed", "Evaluator", "UndefinedBehaviour", "Value", "interpret"]


def interpret(function: ir.Function, args: Sequence[object], sizes: Sequence[int] = ()) -> None:
    """Runs the function on contiguous NumPy arrays and scalars, with a value for each size."""
    host = Evaluator(dict(zip(function.sizes, sizes, strict=True)), {})
    for param, arg in zip(function.params, args, strict=True):
        if isinstance(param, ir.Buffer):
            if not (isinstance(arg, np.ndarray) and arg.flags.c_contiguous):
                raise TypeError(f"{param.name!r} must be a contiguous NumPy array")
            host.memory[param] = Memory(param.name, arg.shape, arg.reshape(-1), is_set=True)
        elif isinstance(param, ir.FromIndex):
            host.values[param.index] = int(np.asarray(arg))
        else:
            host.values[param] = typed(arg, param.dtype)
    with np.errstate(all="ignore"):
        Machine().finish(function.body, host)
