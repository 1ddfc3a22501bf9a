"""The registry holds operators: it defines them, finds the kernel for a call, and exports them.

A call goes forward through three steps, and `Operator` caches their result for the next call:

1. `dispatch` matches the arguments to a `Variant` (a value for each axis, on a target) and sizes.
2. `selection` picks the config of the best tuning record for them, or else the default.
3. `Variant.compiled` runs the `Template` with that config, and `tensorc` builds the `Kernel`.

Beside that path, `space` holds knobs and configs, `store` the tuning records, `checking` the
comparison of a kernel with its reference, and `exporting` the ahead-of-time libraries.
`scheduling` generates the schedule of a template that has none, `tracing` is `jit`, and
`gradients` is `grad`.
"""

from typing import TYPE_CHECKING

from tensorc.support import lazy_names

if TYPE_CHECKING:
    from .catalog import defop
    from .constants import constant, with_constants
    from .databases import use_database
    from .exporting import export
    from .gradients import grad
    from .helpers import AllTypes, RealTypes, assign_by_req, reduce_axes
    from .scheduling import autoschedule
    from .space import get_config
    from .tracing import jit
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "use_database": ".databases",
            "constant": ".constants",
            "with_constants": ".constants",
            "autoschedule": ".scheduling",
            "defop": ".catalog",
            "export": ".exporting",
            "get_config": ".space",
            "grad": ".gradients",
            "jit": ".tracing",
        }
        | dict.fromkeys(["AllTypes", "RealTypes", "assign_by_req", "reduce_axes"], ".helpers"),
    )

__all__ = [
    "AllTypes",
    "RealTypes",
    "assign_by_req",
    "autoschedule",
    "constant",
    "defop",
    "export",
    "get_config",
    "grad",
    "jit",
    "reduce_axes",
    "use_database",
    "with_constants",
]
