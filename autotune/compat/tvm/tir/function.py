"""A function that is ready to build, with TVM's ways of printing it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensorc.te import prim_func
from tensorc.te.extern import ExternOp

from ..target import Target


class PrimFunc(prim_func.PrimFunc):
    @staticmethod
    def of(function: prim_func.PrimFunc) -> PrimFunc:
        return PrimFunc(function.name, function.schedule, function.args, function.attrs)

    @property
    def params(self) -> list[Any]:
        return list(self.args)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> PrimFunc:
        function: prim_func.PrimFunc = self
        for one in ({key: value} if isinstance(key, str) else key).items():
            function = prim_func.PrimFunc.with_attr(function, *one)
        return PrimFunc.of(function)

    with_attrs = with_attr

    def lowered(self, target: Target | None) -> PrimFunc:
        """The same function, which now prints as its loops. A bad schedule is refused here."""
        from ..preparing import loops

        return replace(self, attrs={**self.attrs, "loops": loops(self, target)})

    def script(self, **_style: Any) -> str:
        if "loops" in self.attrs:
            return str(self.attrs["loops"])
        computed = [stage.op for stage in self.schedule.stages if stage.op.outputs[0].is_computed]
        is_script = len(computed) == 1 and isinstance(computed[0], ExternOp)
        return super().__repr__() if is_script else self.lowered(None).script()

    def show(self, *_: Any, **_style: Any) -> None:
        print(self.script())

    def __repr__(self) -> str:
        return self.script()
