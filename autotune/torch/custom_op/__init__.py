"""`torch_op` registers an operator as a PyTorch custom op.

`definition` holds the op and its kernels in PyTorch's dispatcher. They call a `binding`, which
runs the operator, and whose `warm_calls` repeat a call natively.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        f"torch_op needs {error.name}: pip install '.[torch]' in a clone of op-autotune"
    ) from None

from .definition import torch_op

__all__ = ["torch_op"]
