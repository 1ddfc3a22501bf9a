"""The ONNX importer reads a model, and converts each of its nodes to the graph layer's."""

from . import elementwise, layers, tensors
from .importer import import_model

__all__ = ["elementwise", "import_model", "layers", "tensors"]
