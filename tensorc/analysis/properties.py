"""A compute's properties are its cost and its numerical behaviour, as read from its IR."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensorc import dtypes, ir
from tensorc.lowering.arguments import Arguments, read_arguments
from tensorc.te.definition import Definition, Reducer
from tensorc.te.expr import Var
from tensorc.te.extern import ExternOp
from tensorc.te.tensor import ComputeOp, Tensor

from .in_place import output_accesses

_Function = ir.Call | ir.Intrinsic
_Product = ir.Mma | ir.WarpgroupMma
_EXACT_CALLS = ("fabs", "copysign", "floor", "ceil", "trunc", "round", "rint")


@dataclass(frozen=True)
class ComputeProperties:
    """ComputeProperties says which inputs and tolerances suit a check of a compute."""

    flops: float
    stage_bytes: int  # of all computed tensors, were each stored whole
    broadcast_bytes: int  # of those of them that `large_broadcasts` finds
    floats: frozenset[str]  # every float dtype that appears
    roundings: tuple[str, ...]  # the dtype of each operation that may round
    accumulators: frozenset[str]  # the dtypes of the reductions that may round
    reduction_length: int  # of those reductions together
    is_exact: bool  # it maps integers to integers
    is_monotone: bool  # its result on absolute values bounds all that it rounds on the way
    has_functions: bool  # such as exp, which overflow or saturate on a large sum
    truncates: bool  # it turns a float into an integer
    multiplies: bool  # it has a product over an axis
    has_ties: bool  # a reducer chooses by comparing, as argmax does
    index_inputs: frozenset[int]  # the inputs, and then the outputs that it reads, used as indices
    on_gpu: bool
    # Those of `index_inputs` that only pick rows, each with the length that it stays below.
    gathers: tuple[tuple[int, int], ...] = ()


def compute_properties(
    args: Sequence[Tensor | Var],
    sizes: Mapping[str, int],
    broadcast: bool | Collection[str] = False,
    on_gpu: bool = False,
) -> ComputeProperties:
    """Returns the properties of what a kernel with these arguments computes, at these sizes."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    ops = compute_ops(tensors)
    externs = extern_ops(tensors)
    roots = [*(op.definition for op in ops), *(op.body for op in externs)]
    nodes = list(dict.fromkeys(node for root in roots for node in ir.walk(root)))
    is_opaque = any(isinstance(node, ir.HostCall) for node in nodes)
    values = [node for node in nodes if isinstance(node, ir.Expr)]
    reducers = [node for node in nodes if isinstance(node, Reducer)]
    sums = [node.accumulator for node in nodes if isinstance(node, _Product)]
    count = _Counter(read_arguments(args, broadcast), sizes)

    # The bound has a term of its own for the rounding of a result to its output's dtype.
    outputs = [op for op in ops if op.outputs[0] in tensors and not op.definition.reducer]
    results = {v for op in outputs for v in op.definition.values if isinstance(v, ir.Cast)}
    accumulators: dict[ComputeOp | ExternOp, list[str]] = {
        op: [node.dtype for node in ir.find(op.definition.reducer, ir.Expr) if _rounds(node)]
        for op in ops
        if op.definition.reducer
    }
    accumulators |= {op: _summed_dtypes(op) for op in externs}
    flops = sum(map(count.operations, ops))
    flops += sum(count.statement_operations(op.body) for op in externs)
    return ComputeProperties(
        flops=float(flops),
        stage_bytes=sum(count.nbytes(op.outputs) for op in (*ops, *externs)),
        broadcast_bytes=sum(
            count.nbytes(op.outputs) for op in large_broadcasts(args, sizes, broadcast)
        ),
        floats=frozenset(node.dtype for node in values if _is_float(node)),
        roundings=(
            *(node.dtype for node in values if _rounds(node) and node not in results),
            *(node.dtype for node in sums if _is_float(node)),
        ),
        accumulators=frozenset(dtype for found in accumulators.values() for dtype in found),
        reduction_length=sum(
            count.reduction_length(op) for op, found in accumulators.items() if found
        ),
        is_exact=not is_opaque and all(map(_is_exact, values)),
        is_monotone=not is_opaque and all(map(_is_monotone, values)),
        has_functions=any(isinstance(node, _Function) and not _is_exact(node) for node in values),
        truncates=any(map(_truncates, values)),
        multiplies=any(
            node.op == "*" and _is_float(node) for r in reducers for node in ir.find(r, ir.Binary)
        ),
        has_ties=any(ir.contains(reducer, ir.Compare) for reducer in reducers),
        index_inputs=_index_inputs(args, nodes),
        on_gpu=on_gpu,
        gathers=tuple(_gathers(args, nodes, count)),
    )


def large_broadcasts(
    args: Sequence[Tensor | Var],
    sizes: Mapping[str, int],
    broadcast: bool | Collection[str] = False,
) -> list[ComputeOp]:
    """Returns the stages that can be inlined, and are larger than all the arguments together."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    count = _Counter(read_arguments(args, broadcast), sizes)
    stored = {tensor.op for op in extern_ops(tensors) for tensor in op.input_tensors}
    stored |= {tensor.op for tensor in tensors}
    ops = compute_ops(tensors)
    for op in ops:  # Inlining a chain of stencils would make exponentially many copies.
        reads = Counter(load.buffer.owner for load in ir.find(op.definition, ir.Load))
        stored |= {tensor.op for tensor, places in reads.items() if places > 1}
    elementwise = [op for op in ops if not (op.definition.reducer or op in stored)]
    return [op for op in elementwise if count.nbytes(op.outputs) > count.nbytes(tensors)]


def compute_ops(tensors: Iterable[Tensor]) -> list[ComputeOp]:
    """Returns the compute operations of these tensors, and of all that they are computed from."""
    return list({t.op: None for t in _upstream(tensors) if isinstance(t.op, ComputeOp)})


def extern_ops(tensors: Iterable[Tensor]) -> list[ExternOp]:
    """Returns the extern operations of these tensors, and of all that they are computed from."""
    return list({t.op: None for t in _upstream(tensors) if isinstance(t.op, ExternOp)})


def _index_inputs(args: Sequence[Tensor | Var], nodes: list[ir.Node]) -> frozenset[int]:
    indices = [node for node in nodes if isinstance(node, ir.FromValue)]
    buffers = [load.buffer for index in indices for load in ir.find(index, ir.Load)]
    if any(buffer.owner is None for buffer in buffers):  # a script's own variable
        buffers = [x.buffer for x in nodes if isinstance(x, ir.Load) and not _is_float(x)]
    sources = _upstream(buffer.owner for buffer in buffers if buffer.owner is not None)
    inputs = [arg for arg in args if not _is_computed(arg)]
    accesses = zip(filter(_is_computed, args), output_accesses(args), strict=True)
    inputs += [output for output, access in accesses if access.reads]
    return frozenset(
        i for i, arg in enumerate(inputs) if isinstance(arg, Tensor) and arg in sources
    )


def _gathers(
    args: Sequence[Tensor | Var], nodes: list[ir.Node], count: "_Counter"
) -> Iterator[tuple[int, int]]:
    """Finds the inputs whose values are indices just as they are. Offsets, say, are not."""
    accesses = [node for node in nodes if isinstance(node, ir.Load)]
    picks = [pair for x in accesses for pair in zip(x.indices, x.buffer.shape, strict=True)]
    others = [n for node in nodes if isinstance(node, Definition) for n in node.lengths]
    others += [n for node in nodes if isinstance(node, ir.For) for n in (node.start, node.stop)]
    others += [n for node in nodes if isinstance(node, ir.Store) for n in node.indices]
    values = [node for node in nodes if isinstance(node, ir.FromValue)]
    sources = {value: [load.buffer.owner for load in ir.find(value, ir.Load)] for value in values}
    if any(owner is None or owner.is_computed for found in sources.values() for owner in found):
        return  # An index goes through a stage or a variable, where anything may happen to it.

    def length_picked(value: ir.FromValue, index: ir.Index, length: ir.Index) -> int:
        """Returns the dimension's length if the index is the value at both its ends, or else 0."""
        n, expr = count.value(length) or 0, value.expr
        is_element = isinstance(expr.operand if isinstance(expr, ir.Cast) else expr, ir.Load)
        at_ends = [ir.rewrite(index, {value: ir.as_index(end)}.get) for end in (0, n - 1)]
        return n if is_element and [*map(count.value, at_ends)] == [0, n - 1] else 0

    for i, arg in enumerate(arg for arg in args if not _is_computed(arg)):
        own = [value for value in values if any(owner is arg for owner in sources[value])]
        lengths = [0 for index in others for value in own if value in ir.walk(index)]
        lengths += [length_picked(v, *pick) for pick in picks for v in own if v in ir.walk(pick[0])]
        if shortest := min(lengths, default=0):
            yield i, shortest


def _summed_dtypes(op: ExternOp) -> list[str]:
    """Returns the float dtypes of the buffers that an extern updates, or a host function may."""
    updated = [
        store.buffer
        for store in ir.find(op.body, ir.Store)
        if any(load.buffer is store.buffer for load in ir.find(store.value, ir.Load))
    ]
    updated += [one.accumulator.buffer for one in ir.walk(op.body) if isinstance(one, _Product)]
    updated += [tensor.buffer for tensor in op.outputs if ir.contains(op.body, ir.HostCall)]
    return [buffer.dtype for buffer in updated if buffer.dtype in dtypes.FLOATS]


def _upstream(tensors: Iterable[Tensor]) -> dict[Tensor, None]:
    found: dict[Tensor, None] = {}
    pending = list(tensors)
    for tensor in pending:
        if tensor not in found:
            found[tensor] = None
            pending += tensor.op.input_tensors
    return found


class _Counter:
    """A _Counter counts elements and operations at concrete sizes."""

    def __init__(self, arguments: Arguments, sizes: Mapping[str, int]) -> None:
        self._known = arguments.values_of(sizes)
        buffers = [param for param in arguments.params if isinstance(param, ir.Buffer)]
        self._longest = max([self.value(n) or 0 for b in buffers for n in b.shape], default=1)

    def product(self, lengths: Iterable[ir.Index]) -> int:
        """Multiplies lengths. One that varies with the data or element counts as the longest."""
        values = map(self.value, lengths)
        return math.prod(self._longest if n is None else max(n, 0) for n in values)

    def nbytes(self, tensors: Iterable[Tensor]) -> int:
        return sum(self.product([tensor.buffer.nbytes]) for tensor in tensors)

    def operations(self, op: ComputeOp) -> int:
        definition = op.definition
        steps = self.product([*op.outputs[0].buffer.shape, *definition.lengths])
        parts = [*definition.values, *(definition.reducer.result if definition.reducer else ())]
        return steps * len({node for part in parts for node in _arithmetic(part)})

    def statement_operations(self, stmt: ir.Node) -> int:
        if isinstance(stmt, ir.Store):
            return len(set(_arithmetic(stmt.value)))
        if isinstance(stmt, _Product):  # This is one lane's share.
            columns = stmt.columns if isinstance(stmt, ir.WarpgroupMma) else ir.FRAGMENT_ROWS
            k = ir.K_STEP_BYTES // dtypes.itemsize(stmt.reads[-1].dtype)
            return 2 * ir.FRAGMENT_ROWS * columns * k // ir.WARP_SIZE
        inner = sum(self.statement_operations(c) for c in stmt.children if isinstance(c, ir.Stmt))
        return inner * self.product([stmt.stop - stmt.start]) if isinstance(stmt, ir.For) else inner

    def reduction_length(self, op: ComputeOp | ExternOp) -> int:
        if isinstance(op, ComputeOp):
            return self.product(op.definition.lengths)
        elements = sum(self.product(tensor.buffer.shape) for tensor in op.outputs)
        return max(self._longest, self.statement_operations(op.body) // max(elements, 1))

    def value(self, length: ir.Index) -> int | None:
        return ir.substitute(length, self._known).value


def _arithmetic(root: ir.Node) -> Iterator[ir.Node]:
    return (node for node in ir.walk(root) if isinstance(node, ir.Binary | _Function | ir.Compare))


def _is_computed(arg: object) -> bool:
    return isinstance(arg, Tensor) and arg.is_computed


def _is_float(node: ir.Expr) -> bool:
    return node.dtype in dtypes.FLOATS


def _truncates(node: ir.Expr) -> bool:
    return isinstance(node, ir.Cast) and _is_float(node.operand) and not _is_float(node)


def _rounds(node: ir.Expr) -> bool:
    match node:
        case ir.Binary(op):
            return _is_float(node) and op not in ("min", "max")
        case ir.Call(name):
            return name not in _EXACT_CALLS
        case ir.Intrinsic():
            return True
        case ir.Cast(operand, dtype):
            return _is_float(node) and dtypes.bits(dtype) <= dtypes.bits(operand.dtype)
    return False


def _is_exact(node: ir.Expr) -> bool:
    match node:
        case ir.Binary(op):
            return op != "/"
        case ir.Call(name):
            return name in _EXACT_CALLS
        case ir.Const():
            return not math.isfinite(node.value) or node.value % 1 == 0
    return not isinstance(node, ir.Intrinsic | ir.Reinterpret)


def _is_monotone(node: ir.Expr) -> bool:
    match node:
        case ir.Binary(op):
            return op in ("+", "*", "max") or not _is_float(node)
        case ir.Compare(_, operand):
            return not _is_float(operand)
    return not (isinstance(node, _Function | ir.Reinterpret) or _truncates(node))
