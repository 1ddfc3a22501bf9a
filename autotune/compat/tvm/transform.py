"""`tvm.transform`: the options that a build reads, and passes in sequence."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ..missing import CompatError, not_supported
from ..names import module_getattr

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())


class PassContext:
    """Only fast math is read. The other options tune TVM's optimizer, and change no result."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Any = None,
        disabled_pass: Any = None,
        instruments: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level, self.config = opt_level, dict(config or {})
        self.required_pass, self.disabled_pass = required_pass or [], disabled_pass or []
        if instruments:
            raise CompatError(not_supported("PassContext(instruments=)"))
        for key, value in self.config.items():
            if key.endswith(".add_lower_pass") and value:
                raise CompatError(not_supported(f"A pass of your own ({key})"))

    @staticmethod
    def current() -> PassContext:
        return (_entered.get() or (PassContext(),))[-1]

    @property
    def fast_math(self) -> bool:
        return any(self.config.get(f"{home}.enable_fast_math") for home in ("tir", "tirx"))

    def __enter__(self) -> PassContext:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


def build_config(**options: Any) -> PassContext:
    """What came before `PassContext`."""
    return PassContext(config={f"tir.{name}": value for name, value in options.items()})


class Sequential:
    def __init__(
        self, passes: Sequence[Callable[[Any], Any]] = (), opt_level: int = 0, name: str = ""
    ) -> None:
        self.passes = list(passes)

    def __call__(self, module: Any) -> Any:
        for one in self.passes:
            module = one(module)
        return module


__getattr__ = module_getattr(__name__)
