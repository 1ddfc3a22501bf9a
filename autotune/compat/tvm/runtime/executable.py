"""What `tvm.compile` gives."""

from typing import Any

from .module import Module


class Executable:
    """Stands for its module, which is ready to run."""

    def __init__(self, mod: Module) -> None:
        self.mod = mod

    def jit(self, **_options: Any) -> Module:
        return self.mod

    def __call__(self, *args: Any) -> None:
        self.mod(*args)

    def __getitem__(self, name: str) -> Any:
        return self.mod[name]

    def __getattr__(self, name: str) -> Any:
        if name == "mod":  # while it is being copied
            raise AttributeError(name)
        return getattr(self.mod, name)
