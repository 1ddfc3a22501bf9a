"""AMD GPUs."""

from ...errors import TargetError
from .backend import Backend


def find(index: int) -> Backend:
    raise TargetError("ROCm needs AMD's bindings: pip install 'op-autotune[rocm]'")
