"""A sequence runs many CPU kernels in one native call, which also works out their arguments."""

import struct
from collections.abc import Sequence
from ctypes import CFUNCTYPE, c_int64, c_void_p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorc.runtime.abi import Artifact, Dim
from tensorc.runtime.arrays import address
from tensorc.runtime.kernel import failure
from tensorc.support import COMPILE_LOCK

from .kernel import link
from .library import sequence_address

_OPERATORS = ("+", "*", "min", "max", "//", "%")  # as native/sequence.ll numbers them
_Run = CFUNCTYPE(c_int64, c_void_p, c_int64, c_int64, c_void_p, c_int64, *[c_void_p] * 3)
_LOAN = struct.Struct("5q")


class SequencedCall(NamedTuple):
    """A SequencedCall is a kernel with its words. It is made where `when` isn't negative."""

    artifact: Artifact
    words: Sequence[Dim]
    when: Dim
    name: str  # for its errors


class Loan(NamedTuple):
    """A Loan is scratch memory that spares kernels from allocating. See native/scratch.ll."""

    body_address: int
    tasks_address: int
    body_bytes: int
    task_bytes: int  # for each thread
    threads: int


class CallSequence:
    """A CallSequence makes its calls in order, and checks nothing. Any threads may run it at once.

    Its `Dim`s are of `variables`, which may be addresses as well as sizes.
    """

    def __init__(self, variables: Sequence[str], calls: Sequence[SequencedCall]) -> None:
        self._calls, self._variable_count = calls, len(variables)
        with COMPILE_LOCK:
            distinct = {call.artifact.symbol: call.artifact for call in calls}
            self._entries = {symbol: link(artifact) for symbol, artifact in distinct.items()}
        self._run = _Run(sequence_address())

        # The values are the variables, the numbers, and then the result of each formula.
        dims = [dim for call in calls for dim in (call.when, *call.words)]
        parts = _parts([0, *dims])
        numbers = [part for part in parts if isinstance(part, int)]
        formulas = [part for part in parts if isinstance(part, tuple)]
        positions = {dim: at for at, dim in enumerate([*variables, *numbers, *formulas])}
        self._first = len(variables) + len(numbers)
        rows = []
        for call in calls:
            entry = self._entries[call.artifact.symbol].code.addresses[call.artifact.symbol]
            rows.append((entry, positions[call.when], self._first + len(formulas)))
            formulas += [("+", word, 0) for word in call.words]  # which puts them side by side
        self._table = np.array(rows, np.int64)
        self._formulas = np.array(
            [(_OPERATORS.index(op), positions[a], positions[b]) for op, a, b in formulas], np.int64
        )
        self._values = np.array([0] * len(variables) + numbers + [0] * len(formulas), np.int64)

    def run(
        self,
        variables: Sequence[int],
        seconds: NDArray[np.float64] | None = None,
        loan: Loan | None = None,
    ) -> None:
        """Makes the calls. `seconds` has an element for each, which gets its time if it is made."""
        values = self._values.copy()
        values[: self._variable_count] = variables
        failed = self._run(
            address(self._formulas),
            len(self._formulas),
            self._first,
            address(self._table),
            len(self._table),
            address(values),
            None if seconds is None else address(seconds),
            None if loan is None else _LOAN.pack(*loan),
        )
        if failed >= 0:
            call = self._calls[failed]
            raise failure(call.artifact, call.name, int(values[0]), {})


def _parts(dims: Sequence[Dim]) -> list[Dim]:
    """Returns the distinct parts of some `Dim`s, each after its own parts."""
    found: dict[Dim, None] = {}

    def visit(dim: Dim) -> None:
        if isinstance(dim, tuple) and dim not in found:
            visit(dim[1])
            visit(dim[2])
        found[dim] = None

    for dim in dims:
        visit(dim)
    return list(found)
