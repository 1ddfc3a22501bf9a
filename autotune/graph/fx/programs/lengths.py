"""A program's symbols become dimensions with names, and what it assumes of them becomes checks.

The program is traced again, with new symbols. So a length that the user fixes is a plain number,
even if it is 0 or 1, and the guards that tracing adds never reach the user's own program.
"""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import sympy
import torch
from torch import fx
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv, ValueRanges

from autotune.errors import headline
from autotune.graph.dims import check_names, given_size
from autotune.graph.errors import ModelError
from autotune.graph.fx.importer import Importer, example, example_tensor, examples, formula
from autotune.graph.sizes import as_dim
from registry.params import describe
from tensorc.runtime import Dim, evaluate_dim, substitute_dim

from .program import Program, empty_as_traced

_UNBOUNDED = 2**62  # PyTorch 2.4 writes a large number for no limit.


class Lengths:
    """Lengths holds a program's dimensions, and fake inputs to trace it with.

    Attributes:
        symbols: The new symbol of each dimension that stays dynamic, by name.
        fakes: A stand-in for each input and weight, by its placeholder.
        mode: The fake mode in which they were made.
    """

    def __init__(self, program: Program, dims: Mapping[str, object]) -> None:
        self._program, self._dims = program, dims
        self._formulas: dict[str, Dim] = {}  # of the program's own symbols, in our dimensions
        self._examples: dict[str, int] = {}
        self._own_axes: dict[tuple[str, int], Dim] = {}  # those that a symbol is worked out from
        self._name_symbols()
        self._env = env = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)
        self.symbols: dict[str, sympy.Symbol] = {}
        self._values: dict[str, torch.SymInt] = {}
        for at, (name, hint) in enumerate(self._examples.items()):
            self.symbols[name] = env.create_symbol(
                hint, ConstantSource(f"n{at}"), DimDynamic.DYNAMIC
            )
            self._values[name] = env.create_symintnode(self.symbols[name], hint=hint)
        self._check_ranges()
        self.fakes = self._fakes(self.mode, self._values)
        self._check_guards()

    def declared(self, name: str) -> Iterator[int | str]:
        """Yields an input's lengths. One that is a formula of others has a name of its own."""
        for axis, length in enumerate(example_tensor(self._program.inputs[name]).shape):
            dim = self._own_axes.get((name, axis), self._dim(formula(length)))
            yield self._label(name, axis) if isinstance(dim, tuple) else dim

    def guards(self) -> Iterator[sympy.Basic]:
        """Yields all that has been assumed of the new symbols so far, but for being 2 or more."""
        for symbol in self.symbols.values():
            low, high = _limits(self._env.var_to_range[symbol])
            yield from [symbol >= low] if high is None else [symbol >= low, symbol <= high]
        yield from (guard.expr for guard in self._env.guards)

    def least(self, name: str) -> int:
        """Returns 2, unless every tensor has the shape that was traced at a smaller length too.

        Tracing assumes 2 or more. Most programs take less all the same, but not `x.squeeze()`.
        """
        return next((n + 1 for n in (1, 0) if not self._keeps_shapes({name: n})), 0)

    def _name_symbols(self) -> None:
        lengths = {
            (name, axis): length
            for name, node in self._program.inputs.items()
            for axis, length in enumerate(getattr(example(node), "shape", [example(node)]))
            if formula(length).free_symbols
        }
        names: list[str] = []
        for place, length in sorted(lengths.items(), key=lambda x: not formula(x[1]).is_Symbol):
            expr = formula(length)
            unknown = [one for one in expr.free_symbols if one.name not in self._formulas]
            if not unknown:
                continue
            offset, scale = expr.subs(unknown[0], 0), expr.coeff(unknown[0])
            if not (offset.is_Integer and scale.is_Integer and expr == scale * unknown[0] + offset):
                raise ModelError(f"the length of {self._label(*place)}, {expr}, isn't supported")
            aliases = [self._label(*at) for at, one in lengths.items() if formula(one) == expr]
            aliases = [*_users_names(length), *aliases]
            names.append(name := next((one for one in aliases if one in self._dims), aliases[0]))
            own: Dim = name
            if isinstance(size := given_size(name, self._dims), int):
                own = size
            else:
                self._examples[name] = max(length.node.hint or 0, 2)
            if expr.is_Symbol:
                self._formulas[expr.name] = own
            else:  # The Dim that this length is derived from is no length itself.
                self._formulas[unknown[0].name] = "//", ("+", own, -int(offset)), int(scale)
                self._own_axes[place] = own
        check_names(self._dims, list(dict.fromkeys(names)), self._program.name)

    def _label(self, name: str, axis: int) -> str:
        is_tensor = isinstance(example(self._program.inputs[name]), torch.Tensor)
        return f"{name}:{axis}" if is_tensor else name

    def _dim(self, expr: sympy.Expr) -> Dim:
        """Returns one of the program's lengths in our dimensions."""
        return substitute_dim(as_dim(Importer().size_of(expr)), self._formulas)

    def _fakes(self, mode: FakeTensorMode, values: Mapping[str, int]) -> dict[fx.Node, object]:
        def length(name: str, axis: int, traced: torch.SymInt) -> int:
            value = evaluate_dim(self._dim(formula(traced)), values)
            if (name, axis) not in self._own_axes:
                return value
            own = evaluate_dim(self._own_axes[name, axis], values)
            self._require(own == value, f"{self._label(name, axis)} to be {traced} for some length")
            return own

        fakes: dict[fx.Node, object] = {}
        with mode:
            for node, weight in self._program.weights.items():
                fakes[node] = torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype)
            for name, node in self._program.inputs.items():
                if isinstance(traced := example(node), torch.Tensor):
                    shape = [length(name, *pair) for pair in enumerate(traced.shape)]
                    fakes[node] = empty_as_traced(traced, shape)
                elif isinstance(value := length(name, 0, traced), int):
                    fakes[node] = value
                else:
                    raise ModelError(f"the input {name} is an integer; fix it with --dim {name}=N")
        return fakes

    def _check_ranges(self) -> None:
        for expr, bounds in self._program.exported.range_constraints.items():
            if expr.is_Symbol and expr.name in self._formulas:
                value, (low, high) = evaluate_dim(self._dim(expr), self._values), _limits(bounds)
                self._require(value >= low, f"a length of at least {low}")
                self._require(high is None or value <= high, f"a length of at most {high}")

    def _check_guards(self) -> None:
        """Evaluates the guards that the program keeps as Python, as its own `module()` does."""
        guards = getattr(self._program.exported, "_guards_code", ())
        for code in (
            one for one in guards if ".stride(" not in one and ".storage_offset(" not in one
        ):
            try:
                arguments = _Arguments(self._program.forward_arguments(self.fakes))
                holds = bool(eval(code, {**SYMPY_INTERP, "math": math, "L": arguments}))
            except Exception as error:
                why = f"its guard {code} can't be checked: {headline(error)}"
                raise ModelError(f"{self._program.name} can't be compiled, as {why}") from None
            self._require(holds, code)

    def _require(self, holds: bool, what: str) -> None:
        """Asks whether a condition holds of the example, which makes a symbolic one a guard."""
        if not holds:
            fixed = {name: n for name, n in self._dims.items() if not isinstance(n, range)}
            at = describe({**self._examples, **fixed})
            raise ModelError(f"{self._program.name} doesn't take {at}, since it needs {what}")

    def _keeps_shapes(self, changed: Mapping[str, int]) -> bool:
        values, mode = {**self._examples, **changed}, FakeTensorMode(allow_non_fake_inputs=True)

        @cache
        def expected(expr: sympy.Expr) -> sympy.Expr:
            known = {s: evaluate_dim(self._formulas[s.name], values) for s in expr.free_symbols}
            return expr.xreplace({symbol: sympy.Integer(n) for symbol, n in known.items()})

        run = fx.Interpreter(self._program.exported.graph_module, garbage_collect_values=False)
        try:
            arguments = self._program.arguments(self._fakes(mode, values))
            with mode, torch.no_grad(), _quiet("torch._subclasses.fake_tensor"):
                run.run(*arguments, enable_io_processing=False)
            return all(
                list(got.shape) == [expected(formula(length)) for length in traced.shape]
                for node, result in run.env.items()
                if isinstance(result, torch.Tensor | list | tuple) and node.op == "call_function"
                for traced, got in zip(examples(node), _listed(result), strict=True)
                if isinstance(traced, torch.Tensor)
            )
        except Exception:  # PyTorch refuses this length, in whatever way.
            return False


class _Arguments(dict[str, object]):
    """_Arguments are a module's, by name. A guard may reach them through `*args` or `**kwargs`."""

    def __missing__(self, name: str) -> object:
        keys = [*zip(self, self, strict=True), *((at, f"{name}_{at}") for at in range(len(self)))]
        return {key: self[own] for key, own in keys if own in self}


def _limits(bounds: ValueRanges) -> tuple[int, int | None]:
    """Returns the ends of a range. As in PyTorch, a least length of 2 or less is ignored."""
    low = int(bounds.lower) if bounds.lower > 2 else 0
    return low, int(bounds.upper) if bounds.upper < _UNBOUNDED else None


def _listed(result: object) -> list[torch.Tensor]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _users_names(length: torch.SymInt) -> list[str]:
    """Returns the name of the `Dim` that a length is, if it has one. A file keeps none."""
    env, symbol = length.node.shape_env, formula(length)
    sources = [one.name for one in env.var_to_sources.get(symbol, ())]
    names = [env.source_name_to_debug_name.get(one() if callable(one) else one) for one in sources]
    return [name for name in names if name and name.isidentifier()][:1]


@contextmanager
def _quiet(logger: str) -> Iterator[None]:
    log = logging.getLogger(logger)
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
