"""Renders one kernel, with the bindings that `runtime.gpu.webgpu_kernels` fills."""

from collections.abc import Collection, Mapping
from typing import Any

from ... import dtypes, ir
from ...errors import ScheduleError
from ...gpu import Gpu
from ...runtime.launch_plan import POINTER
from ..launch_planning import STATUS
from . import operations
from .memory import Memory
from .scalars import from_bits
from .statements import StatementRenderer
from .values import ValueRenderer
from .writer import Writer

_INDICES = [f"tc_{level}.{axis}" for level in ("block", "thread") for axis in "xyz"]
_PARAMS = (
    "@builtin(workgroup_id) tc_block: vec3<u32>, @builtin(local_invocation_id) tc_thread: vec3<u32>"
)


class KernelRenderer:
    def __init__(self, launch: ir.Launch, sizes: Collection[ir.Var], gpu: Gpu, out: Writer) -> None:
        self.launch, self.sizes, self.gpu, self.out = launch, sizes, gpu, out
        self.memory = Memory(out, launch)
        self.values = ValueRenderer(out, self.memory, "int64" not in gpu.lacks)
        self.indices = self.values.indices

    def render(self, symbol: str, args: Mapping[Any, tuple[int, str]]) -> str:
        """If the body can trap, the status is bound after the other buffers."""
        self._check_shared_memory()
        launch, out = self.launch, self.out
        scalars = {thing: kind for thing, (_, kind) in args.items() if kind != POINTER}
        buffers = [thing for thing in args if thing not in scalars and thing is not STATUS]
        table = f"tc_scalars_{out.number}"
        block = ", ".join(str(length.const) for length in launch.lengths[3:])
        with out.braces(f"@compute @workgroup_size({block})\nfn {symbol}({_PARAMS})"):
            # wgpu leaves out a binding that nothing names.
            out.lines += [f"_ = &{out.name(buffer, buffer.name)};" for buffer in buffers]
            for at, (thing, kind) in enumerate(scalars.items()):
                self._scalar(thing, kind, f"{table}[{at}]")
            self._thread_indices()
            StatementRenderer(self.values).render(launch.body)

        bound = [self.memory.declaration(buffer) for buffer in buffers]
        bound += [f"var<storage, read_write> {out.status}: atomic<i32>;"] * out.has_trap
        bound += [f"var<uniform> {table}: array<vec4<u32>, {len(scalars)}>;"] * bool(scalars)
        lines = [f"@group(0) @binding({at}) {text}" for at, text in enumerate(bound)]
        lines += [self.memory.declaration(one) for one in self.memory.own if one.scope == "shared"]
        return "\n".join([*lines, *out.lines, ""])

    def _scalar(self, thing: Any, kind: str, words: str) -> None:
        if dtypes.bits(kind) < 64:
            text = from_bits(f"{words}.x", kind)
        elif self.indices.has_int64:
            text = from_bits(f"(u64({words}.x) | (u64({words}.y) << 32u))", kind)
        else:
            text = f"i32({words}.x)"
            self.indices.fail_if(f"i32({words}.y) != ({text} >> 31u)")
        if isinstance(thing, ir.Var):
            low, high = dtypes.integer_range(kind)
            name, dtype = self.indices.declare(thing, 0 if thing in self.sizes else low, high)
            if kind == "uint32" and not self.indices.has_int64:
                self.indices.fail_if(f"{text} > 0x7fffffffu")
            text = operations.cast(text, kind, dtype)
        else:
            name = self.out.name(thing, thing.name)
        self.out.lines.append(f"let {name} = {text};")

    def _thread_indices(self) -> None:
        launch, limits = self.launch, (*self.gpu.max_grid, *self.gpu.max_block)
        for at, var in enumerate(launch.threads):
            length = min(self.indices.ranges.of(launch.lengths[at])[1], limits[at], 2**31)
            name, _ = self.indices.declare(var, 0, length - 1)
            if var in launch.body.vars:
                text = f"i32({_INDICES[at]})"
                if at == 3:
                    # lavapipe's spare vector lanes count on past the end, and they run loops too.
                    text = f"min({text}, {int(length) - 1})"
                self.out.lines.append(f"let {name} = {text};")

    def _check_shared_memory(self) -> None:
        if (needed := self.memory.shared_bytes()) > self.gpu.max_shared_bytes:
            raise ScheduleError(
                f"can't launch stage {self.launch.name!r}: it needs {needed} bytes of shared "
                f"memory, at 4 or more for each element, and the limit is "
                f"{self.gpu.max_shared_bytes}"
            )
