"""`tvm.contrib`. Its modules load when first used."""

from ...names import module_getattr

__getattr__ = module_getattr(__name__)
