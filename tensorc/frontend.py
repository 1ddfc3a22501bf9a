"""These are the parts of `te` and `script` that the packages above `tensorc` build on.

None of them is public: users import `tensorc.te` and `tensorc.script`.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from .script.buffers import BufferView
from .script.builder import Builder
from .script.declarations import ScalarType
from .script.parser import parse_script
from .script.source_files import adopt_sources, edited_modules, remember_sources, remembered_sources
from .te.axis import Range, Split, ThreadAxis
from .te.definition import Definition, Reducer
from .te.expr import AxisVar, Operand, Var, as_index, binary, compare, from_index, promote, to_node
from .te.extern import ExternOp
from .te.hoisting import copy_schedule, hoist_constants, live_stages, only_moves, upstream
from .te.intrinsic import TensorIntrinsic, Tile
from .te.prim_func import PrimFunc
from .te.schedule import Insertion
from .te.tensor import ComputeOp, Operation, PlaceholderOp, TensorSlice
