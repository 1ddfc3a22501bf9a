"""An export writes a model's programs, one for each target, as a C library and a weights file.

`pipeline` lists the steps. `weights` writes the file, `tables` the C source, and `texts` the
header, the manifest and the `loader`. `verify` runs the result. The runtime in `native` adds to
that of `registry.exporting`, which also links, packages and installs.
"""

from .pipeline import check_exportable, export_library, model_targets

__all__ = ["check_exportable", "export_library", "model_targets"]
