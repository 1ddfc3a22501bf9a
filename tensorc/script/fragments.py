"""A fragment is a script's buffer that is spread over the registers of a warp's 32 lanes.

A matrix has the layout `ir.Fragments`. A vector has a value for each row of such a matrix, and the
quad of lanes that holds the row has four copies of it, each in a local buffer.
"""

from tensorc import dtypes, ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.errors import DefinitionError
from tensorc.te.mma import ACCUMULATOR_DTYPES

from .buffers import BufferView, Indices
from .builder import Builder

LANE_TAG = "threadIdx.x"
QUAD = 4
QUADS = ir.WARP_SIZE // QUAD
FRAGMENT_DTYPES = {
    ir.OPERAND_A: tuple(ACCUMULATOR_DTYPES),
    ir.OPERAND_B: tuple(ACCUMULATOR_DTYPES),
    ir.MMA_ACCUMULATOR: tuple(dict.fromkeys(ACCUMULATOR_DTYPES.values())),
}


class Fragment(BufferView):
    """A Fragment is indexed logically, and refuses an element that another lane may hold."""

    def __init__(self, storage: ir.Buffer, lengths: Indices, layout: ir.Fragments) -> None:
        super().__init__(storage, lengths)
        self.layout = layout

    @property
    def is_vector(self) -> bool:
        return len(self.lengths) == 1

    def load(self, indices: Indices) -> ir.Load:
        builder, facts = Builder.current(), Facts()
        lane = current_lane(f"an element of {self.name!r}")
        for var, length in builder.loops:
            facts = facts.in_loop(var, ir.ZERO, ir.as_index(length)) if length else facts
        if self.is_vector:
            is_own = simplify(indices[0] % QUADS, facts) is lane // QUAD
        else:
            is_own = simplify(self.layout.lane(*indices[-2:]), facts) is lane
        if not is_own:
            raise DefinitionError(
                f"another lane may hold this element of {self.name!r}; "
                "take its indices from a loop over T.mma.elements"
            )
        at = (simplify(indices[0] // QUADS, facts),) if self.is_vector else indices
        return ir.Load(self.storage, at)


def allocate_fragment(lengths: Indices, dtype: str, scope: str, name: str) -> Fragment:
    if dtype not in (allowed := FRAGMENT_DTYPES[scope]):
        raise DefinitionError(f"a buffer in {scope!r} is {' or '.join(allowed)}, not {dtype}")
    layout, builder = ir.Fragments(scope, dtypes.itemsize(dtype)), Builder.current()
    if len(lengths) == 1 and scope == ir.MMA_ACCUMULATOR:
        check_tiles(f"the shape of {name!r}", lengths, layout.tile[:1])
        storage = ir.Buffer(name, dtype, (lengths[0] // QUADS,), "local")
        builder.row_vectors.add(storage)
    else:
        check_tiles(f"the shape of {name!r}", lengths[-2:], layout.tile)
        storage = ir.Buffer(name, dtype, lengths, scope, layout=layout)
    builder.declare(storage)
    return Fragment(storage, lengths, layout)


def check_tiles(what: str, lengths: Indices, tile: tuple[int, ...]) -> None:
    if len(lengths) != len(tile) or not all(
        not length.terms and length.const > 0 and length.const % step == 0
        for length, step in zip(lengths, tile, strict=True)
    ):
        raise DefinitionError(
            f"{what} must be a constant multiple of {list(tile)}, not {list(lengths)}"
        )


def current_lane(what: str) -> ir.Var:
    """Returns the variable of the enclosing loop over a warp's lanes, which `what` needs."""
    for var, length in reversed(Builder.current().loops):
        if var.name == LANE_TAG:
            if length != ir.WARP_SIZE:
                raise DefinitionError(
                    f"{what} needs {LANE_TAG} to be one warp of {ir.WARP_SIZE} lanes, "
                    f"not {length or 'a symbolic number'}; put further warps along threadIdx.y"
                )
            return var
    raise DefinitionError(f"{what} belongs inside a loop over the lanes of {LANE_TAG}")
