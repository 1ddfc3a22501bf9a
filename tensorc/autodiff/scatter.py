"""The gradient of a gather by data is a scatter-add, which computes can only say as a search.

Each index that depends on data is stored as a key. An element's gradient sums the points whose key
equals its index. Where those points are whole rows, they are sorted first and then read in runs.
"""

from collections.abc import Sequence
from dataclasses import replace

from tensorc import ir, te
from tensorc.numpy.stages import ravel
from tensorc.te.expr import AxisVar
from tensorc.te.tensor import ComputeOp

from .scope import Axes, Scope
from .terms import Term, is_reach_test

MAX_KEY = 2**31 - 1  # keys are int32, which has the lanes of a float32
MIN_SORTED_WIDTH = 8  # of a row. Comparing costs less than sorting for shorter ones


def keyed(
    term: Term, load: ir.Load, at: Sequence[ir.Index], scope: Scope
) -> tuple[Term, tuple[ir.Index, ...]]:
    """Turns each index of a read that depends on data into a comparison of a key, in the guard.

    Returns the term, and the indices with those of `at` in their places.
    """
    indices, tests = list(load.indices), []
    dimensions = [n for n, index in enumerate(indices) if ir.contains(index, ir.Load, ir.Scalar)]
    bounds = [ir.within(indices[n], load.buffer.shape[n]) for n in dimensions]
    guard = [one for one in term.guard if one not in ir.conjuncts(ir.all_of(*bounds))]
    absorbed: set[ir.Expr] = set()
    for n, is_inside in zip(dimensions, bounds, strict=True):
        index, own = indices[n], scope.narrowed([indices[n]])
        conditions = [one for one in guard if scope.axes_of(one) <= own.axes.keys()]
        if not own.is_safe(ir.select(own.conjunction(conditions), is_inside, ir.FALSE)):
            conditions = guard
        absorbed.update(one for one in conditions if ir.Load in one.kinds)
        missing: ir.Expr = ir.const(-1, "int32")
        is_always_read = all(one in conditions or is_reach_test(one) for one in guard)
        outside = ir.Trap("an index is out of bounds", "int32") if is_always_read else missing
        key = ir.select(is_inside, ir.FromIndex(index, "int32"), outside)
        key = ir.select(scope.conjunction(conditions), _checked(load.buffer.shape[n], key), missing)
        tests.append(ir.Compare("==", scope.stored("key", key), ir.FromIndex(at[n], "int32")))
        indices[n] = at[n]
    kept = [one for one in guard if one not in absorbed]
    return replace(term, guard=()).where(*tests, *kept), tuple(indices)


def key_test(condition: ir.Expr) -> tuple[ir.Load, ir.Index] | None:
    """Returns the key and the index that a condition from `keyed` compares."""
    match condition:
        case ir.Compare("==", ir.Load() as key, ir.FromIndex(index, "int32")):
            if key.buffer.name.endswith(".key"):
                return key, index
    return None


def sorted_sum(term: Term, scope: Scope, steps: Axes) -> ir.Expr | None:
    """Returns the sum of a term over the steps by way of a sort, or None if that doesn't pay.

    It takes about `rows * points` comparisons, and reads each point's row once.
    """
    found = {test: pair for test in term.guard if (pair := key_test(test))}
    keys, rows = [key for key, _ in found.values()], [row for _, row in found.values()]
    used = frozenset().union(*[key.vars for key in keys])
    table = {row: scope.axes[row] for row in rows if isinstance(row, ir.Var) and row in scope.axes}
    points = {step: length for step, length in steps.items() if step in used}
    term = replace(term, guard=tuple(one for one in term.guard if one not in found))
    if not points or len(table) < len(rows) or not used.isdisjoint(table):
        return None
    own = scope.narrowed([*term.nodes, *keys, *rows])
    widths = [n for axis, n in own.axes.items() if axis not in used and axis not in table]
    if (ir.product(widths).value or MIN_SORTED_WIDTH) < MIN_SORTED_WIDTH:
        return None

    batch = own.narrowed(keys)
    if not batch.extended(points).is_safe(ir.all_of(*map(_is_found, keys))):
        return None
    # Sorting is quadratic, so the points go in chunks that are not much longer than the table.
    count, size = ir.product(ir.maximum(n, 0) for n in points.values()), ir.product(table.values())
    length = ir.Named.rebuild("chunk", ir.maximum(ir.minimum(count, size * 2), 1))
    chunk, here, other = (AxisVar.new(name) for name in ("chunk", "here", "other"))
    chunks: Axes = {chunk: ir.Named.rebuild("chunks", ir.ceildiv(count, length))}
    batch = batch.extended(chunks)

    def in_chunk(value: ir.Expr, place: ir.Index) -> ir.Expr:
        return ir.substitute(value, _unraveled(chunk * length + place, points))

    # A point that adds to no row has the key -1, and so sorts before every run.
    flat = ravel([ir.to_index(key) for key in keys], list(table.values()))
    key = ir.select(ir.all_of(*map(_is_found, keys)), _int(flat), _int(-ir.ONE))
    key = ir.select(ir.less(chunk * length + here, count), in_chunk(key, here), _int(-ir.ONE))
    places = batch.extended({here: length})
    mine = places.stored("chunk_key", _checked(ir.maximum(size, length), key))
    theirs = ir.substitute(mine, {here: other})

    def summed(what: str, scope: Scope, value: ir.Expr) -> ir.Expr:
        return scope.reduced(what, te.sum, [ir.cast(value, "int32")], {other: length})[0]

    is_tied_earlier = ir.all_of(ir.Compare("==", theirs, mine), ir.less(other, here))
    rank = summed("rank", places, ir.any_of(ir.Compare("<", theirs, mine), is_tied_earlier))
    is_here = ir.Compare("==", ir.substitute(rank, {here: other}), _int(here))
    order = summed("order", places, ir.select(is_here, _int(other), _int(ir.ZERO)))
    starts = summed("starts", batch.extended({here: size + 1}), ir.Compare("<", theirs, _int(here)))

    row = ravel(rows, list(table.values()))
    start, stop = (ir.to_index(ir.substitute(starts, {here: row + n})) for n in (0, 1))
    value = in_chunk(term.product(own.extended(steps)), ir.to_index(order))
    guard = ir.short_circuit_and(*[in_chunk(one, ir.to_index(order)) for one in term.guard])
    value = ir.select(guard, value, ir.const(0, term.dtype))
    rest = {step: n for step, n in steps.items() if step not in points}
    runs = _ragged_sum(own.with_axes(chunks | own.axes), value, here, start, stop, rest)
    return own.reduced("scattered", te.sum, [runs], chunks)[0]


def _ragged_sum(
    scope: Scope, value: ir.Expr, step: ir.Var, start: ir.Index, stop: ir.Index, rest: Axes
) -> ir.Expr:
    axes = {
        var: te.IterVar(var.name, length)
        for var, length in zip(scope.axes, scope.shape, strict=True)
    }
    new: dict[ir.Var, ir.Index] = {var: axis.index for var, axis in axes.items()}
    start, stop = (ir.substitute(end, new) for end in (start, stop))
    steps = {step: te.IterVar("k", stop - start, True, start)}
    steps |= {var: te.IterVar("k", length, True) for var, length in rest.items()}
    value = ir.substitute(value, new | {var: axis.index for var, axis in steps.items()})
    total = te.sum(te.Expr(value), axis=list(steps.values()))
    op = ComputeOp(f"{scope.name}.runs", list(axes.values()), total.axes, total.definition)
    return ir.Load(op.outputs[0].buffer, tuple(axes))


def _int(index: ir.Index) -> ir.Expr:
    return ir.FromIndex(index, "int32") if index.terms else ir.const(index.const, "int32")


def _is_found(key: ir.Expr) -> ir.Expr:
    return ir.Compare("<=", ir.const(0, "int32"), key)


def _checked(length: ir.Index, key: ir.Expr) -> ir.Expr:
    message = f"the gradient of a gather takes an axis of fewer than {MAX_KEY} elements"
    return ir.select(ir.less(length, MAX_KEY), key, ir.Trap(message, key.dtype))


def _unraveled(flat: ir.Index, axes: Axes) -> dict[ir.Var, ir.Index]:
    first, *others = axes
    found = {}
    for axis in reversed(others):
        found[axis], flat = flat % axes[axis], flat // axes[axis]
    return found | {first: flat}
