"""A lowered function's code in CUDA C, HIP or OpenCL C."""

from ... import ir
from ...errors import ArgumentError
from ...lowering.pipeline import prepare_for_gpu
from ...runtime.gpu import toolchain
from ...runtime.launch_plan import LaunchPlan
from ...runtime.signature import Signature
from ...target import Target
from ..code import Code
from .dialects import DIALECTS
from .hip import HIP
from .module import render


class CCode(Code):
    plan: LaunchPlan

    def __init__(self, function: ir.Function, signature: Signature, target: Target) -> None:
        assert target.gpu and target.gpu_spec
        self._target, self._spec = target, target.gpu_spec
        prepared = prepare_for_gpu(function, target.gpu)
        dialect = HIP if target.kind == "rocm" else DIALECTS[target.kind]
        self._text, errors, plan = render(prepared, signature, dialect)
        super().__init__([toolchain.toolchain_id(target), repr(plan), self._text], errors)
        self.plan = plan

    def source(self, kind: str) -> str:
        own, capability = self._spec.traits.source, self._spec.gpu.capability
        if kind in ("source", own):
            return self._text
        if capability and kind in ("asm", "ptx"):
            return toolchain.compile_cuda(self._text, capability).ptx
        kinds = f"{own!r} or 'ptx'" if capability else repr(own)
        raise ArgumentError(f"this {self._target.kind} kernel's source is {kinds}, not {kind!r}")

    def compile(self) -> bytes:
        return toolchain.compile_source(self._text, self.plan, self._target)
