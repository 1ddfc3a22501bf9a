"""`tvm.contrib.cublas`."""

from tensorc.contrib.cublas import batch_matmul, matmul

from ...names import module_getattr

__getattr__ = module_getattr(__name__)
