"""This package differentiates computes in reverse mode. The gradients are plain computes too."""

from .reverse import gradients

__all__ = ["gradients"]
