"""A function for a CPU becomes one module of LLVM IR."""

from collections.abc import Sequence

from tensorc import ir
from tensorc.codegen.code import Code
from tensorc.errors import ArgumentError
from tensorc.lowering.arguments import to_dim
from tensorc.runtime import Dim, largest_dim
from tensorc.target import Target

from .compile import choose_pipeline, to_assembly, to_object
from .functions import ENTRY, generate, scratch_needs


class CpuCode(Code):
    """A CpuCode is a module of LLVM IR, which compiles to an object file."""

    def __init__(self, function: ir.Function, target: Target) -> None:
        self._target, self._sizes = target, function.sizes
        self._scratch = scratch_needs(function.body)
        self._text, errors = generate(function, target.features)
        self._pipeline, cpu = choose_pipeline(function), target.cpu
        inputs = [self._pipeline, cpu.triple, cpu.name, cpu.attributes, self._text]
        super().__init__(inputs, errors)
        self.symbol = f"{ENTRY}_{self.hash}"

    def source(self, kind: str) -> str:
        if kind not in ("source", "ll", "asm"):
            raise ArgumentError(f"a CPU kernel's source is 'll' or 'asm', not {kind!r}")
        text = self._text.replace(f"@{ENTRY}(", f"@{self.symbol}(")
        return to_assembly(text, self._target, self._pipeline) if kind == "asm" else text

    def compile(self) -> bytes:
        return to_object(self.source("ll"), self._target, self._pipeline)

    def scratch_bytes(self, sizes: Sequence[str]) -> tuple[Dim, Dim]:
        names = dict(zip(self._sizes, sizes, strict=False))  # A twin's strides follow its sizes.

        def most(needs: list[ir.Index]) -> Dim:
            known = [one for one in needs if all(var in names for var in one.vars)]
            return largest_dim(to_dim(one, lambda var, _: names[var]) for one in known)

        body, tasks = map(most, self._scratch)
        return body, tasks
