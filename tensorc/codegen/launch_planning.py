"""A launch plan says what the host does for a GPU function, whatever its kernels' language."""

import json
from collections.abc import Iterator, Mapping
from functools import reduce

from tensorc import ir
from tensorc.lowering.arguments import to_dim
from tensorc.lowering.gpu import shared_layout
from tensorc.lowering.loop_utils import allocations
from tensorc.runtime.abi import (
    POINTER,
    Dim,
    HostStep,
    KernelLaunch,
    LaunchPlan,
    Signature,
    TensorMap,
)

STATUS = "tc_status"
KernelParam = ir.Buffer | ir.Var | ir.Scalar | str  # the only string is STATUS
KernelParams = Mapping[KernelParam, tuple[int, str]]  # each with the host's slot, and its kind


class LaunchPlanner:
    """A LaunchPlanner numbers a function's kernels and arguments. Back ends add to `errors`."""

    def __init__(self, function: ir.Function, signature: Signature) -> None:
        self._function = function
        self.launches = ir.find(function.body, ir.Launch)
        self.symbols = [f"tensorc_kernel_{number}" for number in range(len(self.launches))]
        inside = {buffer for launch in self.launches for buffer in allocations(launch)}
        self._temporaries = [one for one in allocations(function.body) if one not in inside]
        self._names = [*[param.name for param in signature.params], *signature.sizes]
        self._required = ir.find(function.body, ir.Require)
        self.errors = [requirement.message for requirement in self._required]

        self._slots: dict[KernelParam, tuple[int, str]] = {}
        passed: list[KernelParam | ir.FromIndex]
        passed = [*function.params, *function.sizes, *self._temporaries, STATUS]
        for at, param in enumerate(passed):
            if isinstance(param, ir.FromIndex):
                assert isinstance(param.index, ir.Var)
                self._slots[param.index] = at, param.dtype
            elif isinstance(param, ir.Scalar):
                self._slots[param] = at, param.dtype
            else:
                self._slots[param] = at, "int64" if isinstance(param, ir.Var) else POINTER

    def params(self, launch: ir.Launch) -> KernelParams:
        """Returns the buffers, variables, scalars and STATUS that a kernel takes."""
        used: set[object] = {STATUS} if ir.contains(launch, ir.Trap) else set()
        for node in ir.walk(launch.body):
            used.add(node.buffer if isinstance(node, ir.Load | ir.Store) else node)
        return {param: slot for param, slot in self._slots.items() if param in used}

    def plan(self) -> LaunchPlan:
        return LaunchPlan(
            tuple(map(self._launch, self.symbols, self.launches)),
            tuple(self._dim(buffer.nbytes) for buffer in self._temporaries),
            tuple((self._dim(_margin(one.condition)), at) for at, one in enumerate(self._required)),
            ir.contains(self._function.body, ir.Trap),
            tuple(self._host_steps()),
        )

    def _launch(self, symbol: str, launch: ir.Launch) -> KernelLaunch:
        x, y, z = map(self._dim, launch.lengths[:3])
        width, height, depth = (length.const for length in launch.lengths[3:])
        shared, args = shared_layout(launch)[1], tuple(self.params(launch).values())
        maps = tuple(map(self._tensor_map, mapped_copies(launch)))
        block = width, height, depth
        return KernelLaunch(symbol, (x, y, z), block, shared, args, maps, launch.cluster)

    def _tensor_map(self, copy: ir.TensorCopy) -> TensorMap:
        (slot, _), shape = self._slots[copy.tensor.buffer], map(self._dim, copy.tensor_map.shape)
        return TensorMap(slot, copy.tensor.dtype, tuple(shape), copy.tensor_map.box, ir.PANEL_BYTES)

    def _host_steps(self) -> Iterator[HostStep]:
        launched = 0
        for step in _in_order(self._function.body):
            if isinstance(step, ir.Launch):
                launched += 1
            elif isinstance(step, ir.HostCall):
                yield HostStep(step.name, launched, tuple(map(self._host_argument, step.args)))

    def _host_argument(self, arg: ir.BufferArgument | ir.Index | str) -> tuple[object, ...]:
        if isinstance(arg, ir.BufferArgument):
            slot, _ = self._slots[arg.start.buffer]
            return "tensor", slot, arg.start.dtype, tuple(map(self._dim, arg.shape))
        return ("constant", json.loads(arg)) if isinstance(arg, str) else ("size", self._dim(arg))

    def _dim(self, index: ir.Index) -> Dim:
        return to_dim(index, lambda var, _: self._names[self._slots[var][0]])


def mapped_copies(launch: ir.Launch) -> list[ir.TensorCopy]:
    """Returns one of a kernel's TMA copies for each tensor map that it takes."""
    copies = ir.find(launch, ir.TensorCopy)
    return list({(copy.tensor.buffer, copy.tensor_map): copy for copy in copies}.values())


def _in_order(stmt: ir.Stmt) -> list[ir.Stmt]:
    if isinstance(stmt, ir.Block | ir.Allocate):
        return [step for inner in stmt.inner for step in _in_order(inner)]
    return [stmt]


def _margin(condition: ir.Expr) -> ir.Index:
    """Returns an index that is negative exactly when the condition is false."""
    if isinstance(condition, ir.NonNegative):
        return condition.index
    assert isinstance(condition, ir.And | ir.Or)
    join = ir.minimum if isinstance(condition, ir.And) else ir.maximum
    return reduce(join, map(_margin, condition.parts))
