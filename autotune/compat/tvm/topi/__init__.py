"""TOPI's operators aren't supported. It can be imported, since many scripts never use it."""

from ...names import module_getattr

__getattr__ = module_getattr(__name__)
