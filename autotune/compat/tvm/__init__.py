"""TVM's names for what tensorc does."""

from tensorc import build, lower, te, tir

__all__ = ["build", "lower", "te", "tir"]
