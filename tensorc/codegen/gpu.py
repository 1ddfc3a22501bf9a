"""A lowered function's code for a GPU."""

from .. import ir
from ..errors import ArgumentError
from ..lowering.pipeline import prepare_for_gpu
from ..runtime.gpu import toolchain
from ..runtime.launch_plan import LaunchPlan
from ..runtime.signature import Signature
from ..target import Target
from .c.dialects import DIALECTS
from .c.module import render
from .code import Code


class GpuCode(Code):
    plan: LaunchPlan

    def __init__(self, function: ir.Function, signature: Signature, target: Target) -> None:
        assert target.gpu
        self._target, self._capability = target, target.gpu.capability
        prepared = prepare_for_gpu(function, target.gpu)
        self._text, errors, plan = render(prepared, signature, DIALECTS[target.kind])
        super().__init__([toolchain.toolchain_id(target), repr(plan), self._text], errors)
        self.plan = plan

    def source(self, kind: str) -> str:
        is_cuda = self._target.kind == "cuda"
        if kind in ("source", "cu" if is_cuda else "cl"):
            return self._text
        if is_cuda and kind in ("asm", "ptx"):
            return toolchain.compile_cuda(self._text, self._capability).ptx
        kinds = "'cu' or 'ptx'" if is_cuda else "'cl', as only its driver compiles it"
        raise ArgumentError(f"this {self._target.kind} kernel's source is {kinds}, not {kind!r}")

    def compile(self) -> bytes:
        if not self.plan.launches:
            return b""  # host functions do all the work
        return toolchain.compile_source(self._text, self.plan, self._target)
