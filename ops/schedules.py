"""Several operators share these knobs and pieces of schedules."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from registry import get_config
from tensorc import Target, ir, te
from tensorc.frontend import BufferView, Builder
from tensorc.schedules import bind_elementwise, parallelize, register_tile
from tensorc.target import Gpu

from .shapes import Index, Indices

Scheduled: TypeAlias = tuple[te.Schedule, list[te.Tensor]]  # with the kernel's arguments
AttachPoint: TypeAlias = tuple[te.Stage, te.IterVar]  # the arguments of `compute_at`

_T = TypeVar("_T")


def generated(tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """Leaves the schedule to the rules. The last tensor is the result, which exports know as Y."""
    *inputs, result = tensors
    return [*inputs, te.compute(result.shape, lambda *index: result(*index), "Y")]


def scripted(
    shape: Indices,
    reads: Sequence[te.Tensor],
    script: Callable[[BufferView], None],
    name: str,
    dtype: str,
) -> te.Tensor:
    """Defines a tensor as what a macro writes, from these others."""

    def statements(_: list[te.Tensor], outputs: list[te.Tensor]) -> ir.Stmt:
        with Builder().active() as builder:
            script(BufferView(outputs[0].buffer))
        return builder.finish()

    tensor: te.Tensor = te.extern(shape, reads, statements, name, dtype)
    return tensor


def fast_max(a: te.Expr, b: te.Expr) -> te.Expr:
    """Takes one instruction, unlike `te.max`. A NaN that it drops still spoils a softmax's sum."""
    return te.if_then_else(a < b, b, a)


def knob(name: str, values: Sequence[_T]) -> _T:
    """Declares a knob, and returns its value in the running config. The first is the default.

    Stored records hold names and values, so a rename needs an alias in `registry/store/aliases.py`.
    """
    config = get_config()
    config.define_knob(name, values)
    value: _T = config[name].val
    return value


def fitting_knobs(
    make: Callable[..., _T], fits: Callable[[_T, Gpu], bool], **values: Sequence[object]
) -> _T:
    """Calls `knob` for each keyword, and returns `make` of their values.

    Only the combinations that fit the GPU are tried, and the first of them is the default.
    """
    gpu = current_gpu()
    combinations = (dict(zip(values, c, strict=True)) for c in itertools.product(*values.values()))
    last = {name: values[name][-1] for name in values}
    default = next((c for c in combinations if fits(make(**c), gpu)), last)
    get_config().multi_filter(lambda c: fits(make(**{name: c[name].val for name in values}), gpu))
    return make(**{name: knob(name, [default[name], *values[name]]) for name in values})


def current_gpu() -> Gpu:
    gpu = Target.current().gpu
    assert gpu, "only a GPU template may ask"
    return gpu


def grain_size() -> int:
    """Declares the knob for the elements in a CPU task. Fewer aren't worth waking a thread for."""
    return knob("grain", [1 << 14, 1 << 12, 1 << 16, 1 << 18])


def block_threads() -> int:
    """Declares the knob for the threads in a GPU block."""
    limit = current_gpu().max_threads
    return knob("threads", [count for count in (128, 32, 64, 256, 512) if count <= limit] or [1])


def parallelize_rows(
    stage: te.Stage, rows: Sequence[te.IterVar], length: Index, width: int, is_inner: bool
) -> te.IterVar:
    """Parallelizes loops over rows of `length` elements, and returns the loop to reduce a row in.

    In an inner reduction, a row takes a GPU block or one iteration of a CPU task. In an outer one,
    `width` neighbouring rows take a GPU thread or a vector lane each.
    """
    if Target.current().gpu and is_inner:
        block = stage.fuse(*rows)
        stage.bind(block, te.thread_axis("blockIdx.x"))
        return block
    if Target.current().gpu:
        return bind_elementwise(stage, width)
    if is_inner:
        return parallelize(stage, rows, length, grain_size())
    tile, lane = stage.split(rows[-1], width)
    register_tile(stage, [loop for loop in stage.leaf_iter_vars if loop is not lane], [], lane)
    return parallelize(stage, [*rows[:-1], tile], length * width, grain_size())
