"""Each ATen operator that is claimed has a converter, or else a decomposition into some that do."""

# Importing a module of converters registers them.
from . import attention, convolutions, elementwise, losses, normalization, products, tensors  # noqa: F401
