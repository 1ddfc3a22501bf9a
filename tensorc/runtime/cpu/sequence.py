"""A sequence runs many CPU kernels in one native call, which also works out their arguments."""

import struct
from collections.abc import Sequence
from ctypes import CFUNCTYPE, Array, c_int32, c_int64
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorc.runtime.abi import Artifact, Dim
from tensorc.runtime.arrays import address
from tensorc.runtime.kernel import failure
from tensorc.support import COMPILE_LOCK

from .kernel import link
from .library import sequence_address
from .tensor_call import PackedCall

_OPERATORS = ("+", "*", "min", "max", "//", "%")  # as native/sequence.ll numbers them
_Run = CFUNCTYPE(c_int32)  # It takes a frame, which ctypes passes sooner if it isn't declared.
# Where a frame's words that differ between runs start, and where its values do.
_SECONDS, _VALUES = 5, 11
_NO_LOAN = (64, 64, 0, 0, 1)  # of no bytes, at addresses that aren't null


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
        self._calls = calls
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
        head = address(self._formulas), len(formulas), self._first, address(self._table), len(rows)
        unset = [0] * (_VALUES - _SECONDS + len(variables))
        self._blank = np.array([*head, *unset, *numbers, *[0] * len(formulas)], np.int64)
        self._fill = struct.Struct(f"{len(unset)}q").pack_into
        self._frames: list[Array[c_int64]] = []  # those that no run is using

    def run(
        self,
        variables: Sequence[int],
        seconds: NDArray[np.float64] | None = None,
        loan: tuple[int, int, int, int, int] | None = None,
    ) -> None:
        """Makes the calls. `seconds` has an element for each, which gets its time if it is made.

        The `loan` is a `Loan`, or a plain tuple of its fields, which is made sooner.
        """
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = (c_int64 * len(self._blank)).from_buffer_copy(self._blank.data)
        timed = 0 if seconds is None else address(seconds)
        self._fill(frame, 8 * _SECONDS, timed, *(loan or _NO_LOAN), *variables)
        failed = self._run(frame)
        if failed:
            call = self._calls[failed - 1]
            raise failure(call.artifact, call.name, frame[_VALUES], {})
        self._frames.append(frame)

    def packed(self, variables: Sequence[int]) -> tuple[PackedCall, int]:
        """Returns a run as a kernel's call, which writes its words, and the first variable's place.

        It lends no memory, and works only while the sequence lives.
        """
        frame = bytearray(self._blank.data)
        self._fill(frame, 8 * _SECONDS, 0, *_NO_LOAN, *variables)
        return (self._run, bytes(frame)), _VALUES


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
