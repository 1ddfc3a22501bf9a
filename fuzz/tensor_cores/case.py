"""A Case is one tensor-core program, its answer in NumPy and the sizes of its calls, as text."""

from dataclasses import dataclass, replace

from fuzz.programs.case import as_script
from fuzz.scripts.check import run_source
from tensorc import te

from . import library

SIZES = ("L", "M", "N", "K")  # L is the batch


@dataclass(frozen=True)
class Case:
    compute: str  # Python that defines a script `main`, or `args` with the output last
    schedule: str = ""  # Python that acts on `s`
    reference: str = ""  # the output, as a NumPy expression of the inputs
    target: str = "cuda"
    calls: tuple[tuple[int, int, int, int], ...] = ((1, 1, 1, 1),)
    is_symbolic: bool = False  # otherwise each call defines the program with its own numbers
    fixed: tuple[str, ...] = ()  # the symbolic sizes that are fixed when it is compiled
    broadcast: bool | tuple[str, ...] = False
    seed: int = 0  # for the data
    labels: tuple[str, ...] = ()  # only for the summary

    def define(self, sizes):
        """Runs the compute and the schedule. Returns their variables, including `s` and `args`."""
        values = map(te.size_var, SIZES) if self.is_symbolic else sizes
        names = run_source(self.compute, library.NAMES | dict(zip(SIZES, values, strict=True)))
        if "main" in names:
            return names | {"s": names["main"].schedule, "args": names["main"].args}
        names["s"] = te.create_schedule(names["args"][-1])
        return run_source(self.schedule, names)

    def __str__(self):
        """Returns a script that checks this case."""
        return as_script(replace(self, labels=()), "fuzz.tensor_cores.check")
