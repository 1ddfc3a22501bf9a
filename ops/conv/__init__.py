"""`conv2d` has the algorithms in this table."""

from functools import partial

from tensorc.dtypes import HALVES

from ..matmul.gpu import has_mma, has_wgmma
from . import gpu
from .compute import CONV2D
from .cpu_depthwise import WIDE_GROUP, schedule_narrow_groups, schedule_wide_groups
from .cpu_direct import schedule_few_channels, schedule_packing_tasks, schedule_panels
from .cpu_few_filters import schedule_few_filters, suits_few_filters
from .cpu_nchw import schedule_depthwise_nchw, schedule_nchw
from .cpu_nhwc import schedule_depthwise_nhwc, schedule_nhwc
from .cpu_pointwise import schedule_pointwise, suits_pointwise
from .cpu_winograd import schedule_winograd, suits_winograd
from .cpu_winograd_panels import (
    schedule_winograd_panels,
    suits_2x2,
    suits_4x4,
    suits_strided,
    suits_strided_plain,
)
from .panels import ROW_WIDTHS
from .winograd import F2, F2_STRIDED, F4

MAX_DEPTHWISE_FILTERS = 2  # in a group
MAX_WIDE_GROUP = 56  # filters; more of them pay for the copies that panels need
MIN_VECTOR = 8  # the fewest channels or filters that are worth a vector
_BLOCKED = ["NCHW8c", "NCHW16c"]


def _is_depthwise(F: int, groups: int, **_: object) -> bool:
    return F <= MAX_DEPTHWISE_FILTERS and groups > 1


def _has_groups_of(size: int, C: int, F: int, groups: int, **_: object) -> bool:
    return C == F == size and groups > 1


def _has_wide_groups(F: int, KW: int, groups: int, **_: object) -> bool:
    is_unrolled = max(ROW_WIDTHS) >= KW  # or else its tile would be one pixel
    return F % WIDE_GROUP == 0 and 0 < F <= MAX_WIDE_GROUP and groups > 1 and is_unrolled


def _fills_a_panel(F: int, **_: object) -> bool:
    return F >= MIN_VECTOR


def _is_first_layer(C: int, F: int, KW: int, **_: object) -> bool:
    return C < MIN_VECTOR <= F and C <= KW


def _is_blocked_or_changed(layout: str, out_layout: str | None, **_: object) -> bool:
    return layout in _BLOCKED or out_layout is not None


_add = CONV2D.add_algorithm
_add_nchw = partial(_add, layout=["NCHW"], out_layout=[None])
_add_nhwc = partial(_add, layout=["NHWC"], out_layout=[None])

conv2d = _add_nchw("nchw", "cpu", schedule_nchw)
for _name, _size in (("depthwise", 1), ("groups_of_4", 4)):
    _narrow = partial(schedule_narrow_groups, size=_size)
    _add(_name, "cpu", _narrow, suits=partial(_has_groups_of, _size), out_layout=[None])
_add("wide_groups", "cpu", schedule_wide_groups, suits=_has_wide_groups, out_layout=[None])
_add_nchw("depthwise_nchw", "cpu", schedule_depthwise_nchw, suits=_is_depthwise)
_add_winograd = partial(_add_nchw, dtype=["float32", "float64"], dilation=[1], groups=[1])
_strided = partial(schedule_winograd_panels, winograd=F2_STRIDED)
_add_winograd("winograd", "cpu", schedule_winograd, suits=suits_winograd, stride=[1])
_add_winograd("plain_winograd_strided", "cpu", _strided, suits=suits_strided_plain, stride=[2])
_add(
    "plain_panels",
    "cpu",
    schedule_packing_tasks,
    suits=_fills_a_panel,
    layout=["NCHW", *_BLOCKED],
    groups=[1],
)
_add_nhwc("nhwc", "cpu", schedule_nhwc)
_add_nhwc("depthwise_nhwc", "cpu", schedule_depthwise_nhwc, suits=_is_depthwise)

# The blocked layouts, and any change of layout, which the algorithms above don't take.
_add_other = partial(_add, takes=_is_blocked_or_changed)
_add_other("few_channels", "cpu", schedule_few_channels, suits=_is_first_layer)
_add_other("panels", "cpu", schedule_panels)

_add_constant = partial(_add, constant=["weights"])
_add_constant(
    "constant_wide_groups", "cpu", schedule_wide_groups, suits=_has_wide_groups, out_layout=[None]
)
_add_ungrouped = partial(_add_constant, groups=[1])
_add_ungrouped(
    "pointwise",
    "cpu",
    schedule_pointwise,
    suits=suits_pointwise,
    out_layout=[None],
    stride=[1],
    padding=[0],
    dilation=[1],
)
_add_ungrouped(
    "few_filters", "cpu", schedule_few_filters, suits=suits_few_filters, layout=["NHWC", *_BLOCKED]
)
_f4, _f2 = (partial(schedule_winograd_panels, winograd=one) for one in (F4, F2))
_add_ungrouped("winograd_4x4", "cpu", _f4, suits=suits_4x4, stride=[1])
_add_ungrouped("winograd_2x2", "cpu", _f2, suits=suits_2x2, stride=[1])
_add_ungrouped("winograd_strided", "cpu", _strided, suits=suits_strided, stride=[2], dilation=[1])
_add_ungrouped("constant_few_channels", "cpu", schedule_few_channels, suits=_is_first_layer)
_add_constant("constant_panels", "cpu", schedule_panels, suits=_fills_a_panel)

_add("implicit_gemm", "gpu", gpu.schedule_implicit_gemm)
_add("direct", "gpu", gpu.schedule_direct, suits=_is_depthwise)
_add("tensor_cores", "cuda", gpu.schedule_implicit_mma, requires=has_mma, dtype=HALVES)
_add("warpgroups", "cuda", gpu.schedule_im2col_wgmma, requires=has_wgmma, dtype=HALVES)
