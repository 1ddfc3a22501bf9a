"""The ONNX importer reads a model, and converts each of its nodes to the graph layer's."""

from . import elementwise, indexing, layers, reductions, tensors
from .importer import Skipped, Survey, import_model, survey_model

__all__ = [
    "Skipped",
    "Survey",
    "elementwise",
    "import_model",
    "indexing",
    "layers",
    "reductions",
    "survey_model",
    "tensors",
]
