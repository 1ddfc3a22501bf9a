"""An export turns operators into a C library, with a header, a manifest and a Python loader.

`pipeline` lists the steps. `plan` decides the entries of a `library`, and `build` compiles their
kernels. `header`, `c_source`, `manifest` and `package` write the texts, `linking` runs the C
compiler, `verify` tries the result, and `staging` installs it. A model's export shares `c_tables`,
`linking`, `package`, `staging` and the C runtime in `native`.
"""

from .errors import ExportError
from .pipeline import Exported, export

__all__ = ["ExportError", "Exported", "export"]
