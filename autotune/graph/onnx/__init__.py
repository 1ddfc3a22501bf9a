"""The ONNX importer reads a model, and converts each of its nodes to the graph layer's."""

# Importing a module of converters registers them.
from . import (  # noqa: F401
    activations,
    attention,
    classical,
    convolutions,
    elementwise,
    fused_attention,
    fused_layers,
    indexing,
    losses,
    normalization,
    pools,
    products,
    quantized,
    quantized_contrib,
    recurrences,
    reductions,
    resampling,
    sequences,
    signals,
    tensors,
)
from .importer import Skipped, Survey, import_model, survey_model

__all__ = ["Skipped", "Survey", "import_model", "survey_model"]
