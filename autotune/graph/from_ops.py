"""These are all that the graph layer takes from `ops`, whose name a user's ops.py may have."""

from typing import TYPE_CHECKING

from registry.loading import builtin_module

if TYPE_CHECKING:
    from ops.arguments import shortest_spelling
    from ops.matmul import short_sums
    from ops.quantized import DTYPES, quantize
    from ops.quantized.integer import dense_integer, nearest_level
    from ops.quantized.references import rounded_activations
    from ops.schedules import scripted
    from ops.shapes import Index, ceildiv
else:
    shortest_spelling = builtin_module("arguments").shortest_spelling
    short_sums = builtin_module("matmul.short_sums")
    DTYPES, quantize = builtin_module("quantized").DTYPES, builtin_module("quantized").quantize
    dense_integer = builtin_module("quantized.integer").dense_integer
    nearest_level = builtin_module("quantized.integer").nearest_level
    rounded_activations = builtin_module("quantized.references").rounded_activations
    scripted = builtin_module("schedules").scripted
    Index, ceildiv = builtin_module("shapes").Index, builtin_module("shapes").ceildiv

__all__ = [
    "DTYPES", "Index", "ceildiv", "dense_integer", "nearest_level", "quantize",
    "rounded_activations", "scripted", "short_sums", "shortest_spelling",
]  # fmt: skip
