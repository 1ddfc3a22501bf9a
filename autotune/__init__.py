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
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "ConfigSpace": "registry.space",
            "compat": ".compat",
            "minimize": ".black_box",
            "tune": ".api",
            "tune_all": ".api",
        },
    )

__all__ = ["ConfigSpace", "TuningError", "compat", "minimize", "tune", "tune_all"]
