"""Each of ONNX's operators has a converter, which turns it into nodes of the graph layer."""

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
