"""A Problem is a random matrix product, written both as tensor expressions and in NumPy."""

from typing import NamedTuple

from tensorc import dtypes
from tensorc.te.mma import ACCUMULATOR_DTYPES

from .case import SIZES, Case
from .library import round_up

DTYPES = tuple(ACCUMULATOR_DTYPES)
TRANSPOSES = ("AB", "AᵀB", "ABᵀ", "AᵀBᵀ")
BATCHES = ("no batch", "batch", "batch of A", "batch of B", "broadcast batch", "summed batch")
SIZE_MODES = ("static", "fixed", "partly fixed", "symbolic")

# Each is a function of `x` for te and for NumPy, with any further input and its shape.
# Those that change zero would show padding that came before them.
_PROLOGUES = (
    ("te.max({x}, 0)", "np.maximum({x}, 0)", None),
    ("({x} + 1)", "({x} + 1)", None),
    ("({x} * scale[{k}])", "({x} * scale{along_k})", ("scale", "K,")),
)
_EPILOGUES = (
    ("te.max({x} + bias[j], 0)", "np.maximum({x} + bias, 0)", ("bias", "N,")),
    ("({x} * 2 - old[i, j])", "({x} * 2 - old)", ("old", "M, N")),
    ("te.if_then_else(j <= i, {x}, 1)", "np.where(np.tri(M, N), {x}, 1)", None),
)


class Operand(NamedTuple):
    name: str
    own: str  # "M" or "N"
    is_k_major: bool
    has_batch: bool
    prologue: str  # for te, as a function of `x` and `k`
    reference: str  # in NumPy, laid out for a product

    def at(self, i, k):
        indices = ["n"] * self.has_batch + ([i, k] if self.is_k_major else [k, i])
        return self.prologue.format(x=f"{self.name}[{', '.join(indices)}]", k=k)


class Problem:
    """A Problem collects the lines that define its tensors, and labels for the summary."""

    def __init__(self, rng, kind, batches=BATCHES):
        self.rng, self.dtype = rng, rng.choice(DTYPES)
        self.wide, self.itemsize = ACCUMULATOR_DTYPES[self.dtype], dtypes.itemsize(self.dtype)
        narrow = "int8" if self.dtype == "int8" else rng.choice(dtypes.HALVES)
        self.out_dtype = rng.choice([self.wide, narrow])
        self.batch = rng.choice([BATCHES[0]] * 5 + list(batches))
        # What comes before the matrix in the result's shape, and in its indices.
        self.L, self.n = ("", "") if self.batch in ("no batch", "summed batch") else ("L, ", "n, ")
        self.lines, self.inputs, self.labels = [], [], {kind, self.dtype, self.batch}

    def input(self, name, shape, dtype):
        if name not in self.inputs:
            self.inputs.append(name)
            self.lines.append(f"{name} = te.placeholder(({shape}), {dtype!r}, {name!r})")

    def operands(self, suffix="", is_plain=False, is_k_major=False):
        """Defines an A and a B. They may have prologues and any layouts, unless told otherwise."""
        a, b = (self._operand(name + suffix, is_plain, is_k_major) for name in "AB")
        self.labels.add(TRANSPOSES[(not a.is_k_major) + 2 * b.is_k_major])
        return a, b

    def _operand(self, name, is_plain, is_k_major):
        is_k_major, is_a = is_k_major or self.rng.random() < 0.5, name[0] == "A"
        has_batch = self.batch not in ("no batch", "batch of B" if is_a else "batch of A")
        own = "M" if is_a else "N"
        shape = ["L"] * has_batch + ([own, "K"] if is_k_major else ["K", own])
        self.input(name, ", ".join(shape), self.dtype)
        prologue, reference = "{x}", name if is_k_major == is_a else f"{name}.mT"
        if not is_plain and self.rng.random() < 0.15:
            prologue, in_numpy, more = self.rng.choice(_PROLOGUES)
            reference = in_numpy.format(x=reference, along_k="" if is_a else "[:, None]")
            self.labels.add("prologue")
            if more:
                self.input(*more, self.dtype)
        return Operand(name, own, is_k_major, has_batch, prologue, reference)

    def define_output(self, value, reference, may_transpose=False):
        """Defines `C` from the sums at `i` and `j`. Returns it in NumPy."""
        if self.rng.random() < 0.4:
            in_te, in_numpy, more = self.rng.choice(_EPILOGUES)
            value, reference = in_te.format(x=value), in_numpy.format(x=reference)
            self.labels.add("epilogue")
            if more:
                self.input(*more, self.wide)
        shape, axes = "M, N", "i, j"
        if may_transpose and self.rng.random() < 0.1:
            shape, axes, reference = "N, M", "j, i", f"{reference}.mT"
        self.compute("C", shape, axes, f"{value}.astype({self.out_dtype!r})")
        return reference

    def compute(self, name, shape, axes, value):
        line = f"{name} = te.compute(({self.L}{shape}), lambda {self.n}{axes}: {value}, {name!r})"
        self.lines.append(line)

    def source(self, output):
        return "\n".join([*self.lines, f"args = [{', '.join(self.inputs)}, {output}]"])

    def case(self, compute, schedule, reference, tile, aligned=(), longest_k=None):
        """Returns the case, with sizes of a few tiles.

        The sizes that are `aligned` fill whole 16 bytes. With a `longest_k`, K is a constant.
        """
        # Only named sizes broadcast, and a script declares its own.
        has_names = self.batch == "broadcast batch" or not schedule
        rng, mode = self.rng, self.rng.choice(SIZE_MODES[has_names:])
        fixed = {"fixed": SIZES, "partly fixed": rng.sample(SIZES, 2)}.get(mode, ())
        fixed = tuple(name for name in SIZES if name in fixed or (longest_k and name == "K"))

        def length(name, is_corner):
            if name == "L":
                return rng.randint(0 if is_corner else 1, 3)
            step = tile["MNK".index(name)]
            most = min(7 * step, 2 * step + 250) if name == "K" else 2 * step + 40
            size = rng.choice([0, 1, 2, step + 1]) if is_corner else rng.randint(1, most)
            multiples = [16 // self.itemsize, 16, round_up(step, 16)]
            size = round_up(size, rng.choice(multiples + [1] * 3 * (name not in aligned)))
            return min(size, longest_k) if name == "K" and longest_k else size

        first = {name: length(name, False) for name in SIZES}
        calls = [tuple(first.values())]
        # Each further call of constant sizes is compiled again.
        is_constant = mode in ("static", "fixed")
        for is_corner in [True] * (rng.random() < 0.15) if is_constant else [False, True]:
            kept = () if is_constant else fixed
            calls.append(tuple(first[x] if x in kept else length(x, is_corner) for x in SIZES))
        return Case(
            compute,
            schedule,
            reference,
            calls=tuple(calls),
            is_symbolic=mode != "static",
            fixed=fixed if mode != "static" else (),
            broadcast=self.batch == "broadcast batch" and ("L",),
            labels=tuple(sorted({mode, *self.labels})),
        )
