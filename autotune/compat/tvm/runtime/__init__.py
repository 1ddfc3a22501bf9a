"""`tvm.runtime`."""

from numbers import Integral, Real
from typing import Any

from tensorc import TargetError, get_num_threads

from ...names import module_getattr
from ..target import kind_of
from .devices import Device, cl, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan
from .devices import Device as TVMContext
from .devices import device as context
from .dtype import DataType
from .executable import Executable
from .module import Module, load_module
from .ndarray import NDArray, empty, from_dlpack
from .ndarray import NDArray as Tensor
from .ndarray import array as tensor

load = load_module  # as `tvm.module.load`, before 0.7
num_threads = get_num_threads


def convert(value: Any) -> Any:
    """Numbers as expressions, in lists too."""
    from ..tir.expr import Length

    if isinstance(value, list | tuple):
        return [convert(one) for one in value]
    if isinstance(value, Integral) and not isinstance(value, bool):
        return Length(value)
    return const(value) if isinstance(value, Real) else value


def const(value: Any, dtype: Any = None) -> Any:
    from ..tir import expr

    return expr.const(value, dtype)


def enabled(target: Any) -> bool:
    """Whether code for this target can run here."""
    try:
        return device(target).exist
    except TargetError:
        return False


__getattr__ = module_getattr(__name__)
