"""Tuning: search strategies, measurement, and the command line.

Names are imported lazily, so that a child process loads only what it uses. Nothing here imports
`ops`, which may be the name of a user's own file.
"""

from typing import TYPE_CHECKING

from tensorc.lazy import lazy_names

from .errors import TuningError

if TYPE_CHECKING:
    from registry.space import ConfigSpace

    from . import compat
    from .api import tune, tune_all
    from .black_box import minimize
    from .torch_ops import torch_op as torch_op
    from .workloads.recording import record
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "ConfigSpace": "registry.space",
            "compat": ".compat",
            "minimize": ".black_box",
            "record": ".workloads.recording",
            "torch_op": ".torch_ops",
            "tune": ".api",
            "tune_all": ".api",
        },
    )

# Not torch_op, so that `import *` works without PyTorch.
__all__ = ["ConfigSpace", "TuningError", "compat", "minimize", "record", "tune", "tune_all"]
