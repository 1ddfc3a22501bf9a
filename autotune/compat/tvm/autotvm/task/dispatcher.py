"""The stack of contexts that decide which config a template gets."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import registry

from .arguments import Workload, serialize_args
from .space import ConfigSpace, FallbackConfigEntity

logger = logging.getLogger("autotvm")

GLOBAL_SCOPE = SimpleNamespace(silent=False)


class DispatchContext:
    current: ClassVar["DispatchContext"]

    def __init__(self) -> None:
        self._old_ctx: DispatchContext = getattr(DispatchContext, "current", self)

    def query(self, target: Any, workload: Workload) -> ConfigSpace:
        """This context's config, or else that of the one around it."""
        found = self._query_inside(target, serialize_args(workload or ()))
        return self._old_ctx.query(target, workload) if found is None else found

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        raise NotImplementedError

    def _query_inside(self, target: Any, workload: Workload) -> ConfigSpace | None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._old_ctx, DispatchContext.current = DispatchContext.current, self
        return self

    def __exit__(self, *_: object) -> None:
        DispatchContext.current = self._old_ctx


class ApplyConfig(DispatchContext):
    """One config for every workload."""

    def __init__(self, config: ConfigSpace) -> None:
        super().__init__()
        self.config = config
        self.workload: Workload | None = None

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        self.workload, self.config = workload, cfg

    def _query_inside(self, target: Any, workload: Workload) -> ConfigSpace:
        self.workload = workload
        return self.config


class FallbackContext(DispatchContext):
    """The outermost. It warns once for each workload, unless `silent` is set."""

    def __init__(self) -> None:
        super().__init__()
        self.memory: dict[tuple[str, Workload], ConfigSpace] = {}
        self.silent = False

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        self.memory[str(target), serialize_args(workload)] = cfg

    def clear_cache(self, target: Any, workload: Workload) -> None:
        self.memory.pop((str(target), serialize_args(workload)), None)

    def _query_inside(self, target: Any, workload: Workload) -> ConfigSpace:
        if (str(target), workload) not in self.memory:
            self.update(target, workload, FallbackConfigEntity())
            if not (self.silent or GLOBAL_SCOPE.silent):
                logger.warning(
                    "Cannot find config for target=%s, workload=%s. "
                    "A fallback configuration is used, which is untuned and may be slow.",
                    target,
                    workload,
                )
        return self.memory[str(target), workload]


DispatchContext.current = FallbackContext()


def get_config() -> ConfigSpace:
    """The config of the template that is running."""
    context = DispatchContext.current
    if isinstance(context, ApplyConfig):
        return context.config
    return ConfigSpace(registry.get_config())


@contextmanager
def registrys_config() -> Iterator[ConfigSpace]:
    """In a template that the registry runs, make its config the one that `get_config` gives."""
    with ApplyConfig(ConfigSpace(registry.get_config())) as context:
        yield context.config
