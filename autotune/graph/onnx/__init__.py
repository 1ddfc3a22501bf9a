"""The ONNX importer reads a model, and converts each of its nodes to the graph layer's."""

from .importer import Skipped, Survey, import_model, survey_model

__all__ = ["Skipped", "Survey", "import_model", "survey_model"]
