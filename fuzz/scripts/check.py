"""A random script must do what the same text does as Python on NumPy's scalars."""

import ast
import hashlib
import itertools
import linecache
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np

import tensorc
from fuzz import outcome
from fuzz.arrays import EXTREME_VALUES, SMALL_VALUES, guarded
from fuzz.oracle import Value, numpy_type
from fuzz.programs.check import WrongAnswer
from tensorc import dtypes, script

from .generate import RESULTS, RandomScript

CONSTRUCTS = ("range", "grid", "unroll", "parallel", "vectorized", "elif", "alloc_buffer", "macro")
LENGTHS = (1, 2, 3, 5, 8, 9, 17)


@dataclass(frozen=True)
class Script:
    """A script is text that defines `main`, with what is needed to call it."""

    text: str
    buffers: tuple[str, ...]  # each name ends with its dtype
    lengths: tuple[int, ...]  # `n` for each call
    target: str = "cpu"
    seed: int = 0  # for the data

    def __str__(self) -> str:
        """Returns a program that checks this script."""
        rest = f"{self.buffers}, {self.lengths}, {self.target!r}, {self.seed}"
        imports = "from fuzz.scripts.check import Script, check"
        return f'{imports}\n\ncheck(Script("""\n{self.text}""", {rest}))'


def generate(seed: int, target: str = "cpu") -> Script:
    rng, gpu = random.Random(seed), tensorc.Target(target).gpu
    usable = [dtype for dtype in dtypes.ALL if not gpu or dtype not in gpu.lacks]
    lengths = tuple(rng.sample(LENGTHS, rng.choice([1, 2])))
    made = RandomScript(rng, usable, lengths[0] if len(lengths) == 1 else None, bool(gpu))
    return Script(made.text, tuple(made.buffers), lengths, target, seed)


def judge(case: Script) -> outcome.Outcome:
    return outcome.judge(case, check)


def check(case: Script) -> set[str]:
    """Raises if an answer is wrong. Returns the features that the script used."""
    kernel = tensorc.build(_define(case.text, script), target=case.target)
    reference, generator = _define(case.text, _PYTHON_T), np.random.default_rng(case.seed)
    for n, sample in itertools.product(
        case.lengths, (SMALL_VALUES[0], EXTREME_VALUES[0], _fractions)
    ):
        scalars = [n] if len(case.lengths) > 1 else []
        with np.errstate(over="ignore"):  # some of the floats are too large for float16
            before = [
                sample(generator, (RESULTS if x[0] == "R" else n,), x[2:]) for x in case.buffers
            ]
        got = [guarded(array, at_end=bool(n % 2)) for array in before]
        wanted = [array.copy() for array in before]
        kernel(*got, *scalars)
        with np.errstate(all="ignore"):
            reference(*map(_Buffer, wanted), *scalars)
        for name, ours, theirs in zip(case.buffers, got, wanted, strict=True):
            if (differs := (ours != theirs) & ((ours == ours) | (theirs == theirs))).any():
                at = np.argmax(differs)
                raise WrongAnswer(f"with n={n}, {name}[{at}] is {ours[at]}, not {theirs[at]}")
    used = {word for word in CONSTRUCTS if word in case.text}
    return {"compiled", *used, *[name[2:] for name in case.buffers]}


def without_a_statement(case: Script) -> Iterator[Script]:
    """Yields the script less each statement in turn."""
    lines = case.text.splitlines(keepends=True)
    for node in ast.walk(ast.parse(case.text).body[-1]):
        for suite in (getattr(node, "body", None), getattr(node, "orelse", None)):
            for stmt in suite if isinstance(suite, list) else ():
                first, rest = stmt.lineno - 1, lines[stmt.end_lineno :]
                if not (isinstance(stmt, ast.Pass) and len(suite) == 1):
                    is_needed = len(suite) == 1 and not lines[first].lstrip().startswith("elif")
                    filler = [" " * stmt.col_offset + "pass\n"] if is_needed else []
                    yield replace(case, text="".join([*lines[:first], *filler, *rest]))


def _fractions(generator: np.random.Generator, shape: tuple[int], dtype: str) -> np.ndarray:
    """Samples floats that use every bit, so that any narrowing shows."""
    if dtype not in dtypes.FLOATS:
        return EXTREME_VALUES[0](generator, shape, dtype)
    return generator.uniform(-100, 100, shape).astype(numpy_type(dtype))


def _define(text: str, front_end: object) -> Callable[..., None]:
    return run_source(text, {"T": front_end, "inf": math.inf})["main"]


def run_source(text: str, names: dict) -> dict:
    """Runs the text as a notebook runs a cell, so that a script can find its own source."""
    name = f"<script {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names)
    return names


# The oracle: `T` as plain Python, which shares no code with the compiler.


def _convert(dtype: str, value: object) -> np.generic:
    if isinstance(value, np.generic):
        return Value(value, value.dtype.name).astype(dtype).array[()]
    if isinstance(value, int) and dtype in dtypes.INTEGERS:
        return np.uint64(value % 2**64).astype(dtype)
    return Value(value, "float64").astype(dtype).array[()]


class _Buffer:
    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __getitem__(self, at: int) -> np.generic:
        return self._array[at]

    def __setitem__(self, at: int, value: object) -> None:
        self._array[at] = _convert(self._array.dtype.name, value)


_PYTHON_T = SimpleNamespace(
    **{dtype: partial(_convert, dtype) for dtype in dtypes.ALL},
    **dict.fromkeys(("serial", "unroll", "parallel", "vectorized"), range),
    **dict.fromkeys(("prim_func", "macro"), lambda function: function),
    grid=lambda *lengths: itertools.product(*map(range, lengths)),
    thread_binding=lambda length, thread: range(length),
    handle=None,
    Buffer=lambda shape, dtype: None,
    match_buffer=lambda buffer, shape, dtype: buffer,
    alloc_buffer=lambda shape, dtype, scope: _Buffer(np.empty(shape, numpy_type(dtype))),
    min=np.minimum,
    max=np.maximum,
)
