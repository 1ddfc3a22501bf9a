"""Runs code that was written for TVM and MXNet's tvmop. docs/tvm.md says what is covered."""

from .importing import install, is_installed

__all__ = ["install", "is_installed"]
