"""Of TVM's RPC, only the session that stands in for a device in the same process."""

import os
import shutil
from typing import Any

from ..names import module_getattr
from .contrib.utils import tempdir
from .runtime import Module, devices, load_module


class LocalSession:
    device = context = staticmethod(devices.device)
    cpu, cuda, gpu, cl, rocm, vulkan, metal = (
        staticmethod(getattr(devices, name))
        for name in ("cpu", "cuda", "gpu", "cl", "rocm", "vulkan", "metal")
    )

    def __init__(self) -> None:
        self._folder = tempdir()

    def upload(self, data: Any, target: str | None = None) -> None:
        shutil.copyfile(data, self._folder / (target or os.path.basename(data)))

    def load_module(self, path: str) -> Module:
        return load_module(self._folder / path)


__getattr__ = module_getattr(__name__)
