"""The autotuner searches for an operator's fastest config, and stores it for later calls.

Names are imported lazily, so that a child process loads only what it uses, and the command line
handles Ctrl-C from its start. Nothing here imports `ops`, which may be a user's own file.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from registry.space import ConfigSpace

    from . import compat
    from . import onnx_backend as onnx_backend
    from .api import tune, tune_all
    from .errors import TuningError
    from .model.model import compile as compile
    from .torch.custom_op import torch_op as torch_op
    from .tuner.minimize import minimize
    from .workloads.recording import record
else:
    _MODULES = {
        "ConfigSpace": "registry.space",
        "TuningError": ".errors",
        "compat": ".compat",
        "compile": ".model.model",
        "minimize": ".tuner.minimize",
        "onnx_backend": ".onnx_backend",
        "record": ".workloads.recording",
        "torch_op": ".torch.custom_op",
        "tune": ".api",
        "tune_all": ".api",
    }

    def __getattr__(name):
        from tensorc.support import lazy_names

        return lazy_names(__name__, _MODULES)(name)


# Not the names that need PyTorch or ONNX, so that `import *` works without them.
__all__ = ["ConfigSpace", "TuningError", "compat", "minimize", "record", "tune", "tune_all"]
