"""Each ATen operator that is claimed has a converter, or else a decomposition into some that do."""

# Importing a module of converters registers them.
from . import (  # noqa: F401
    activations,
    attention,
    convolutions,
    elementwise,
    factories,
    indexing,
    losses,
    normalization,
    products,
    reductions,
    views,
)
