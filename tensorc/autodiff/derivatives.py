"""These are the derivatives of the scalar operations, with PyTorch's choices at their kinks."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

from tensorc import ir, te
from tensorc.numpy.operands import widened
from tensorc.te.tensor import ComputeOp, Operation

from .forward import NotDifferentiable, elementwise_sources
from .scope import resolved
from .terms import Term

_Rule = Callable[[te.Expr, te.Expr], te.Expr]

# Each function's derivative, from its argument and its result: a factor, or else a divisor.
_FACTORS: dict[str, _Rule] = {
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * math.log(2),
    "exp10": lambda x, y: y * math.log(10),
    "expm1": lambda x, y: y + 1,
    "sin": lambda x, y: te.cos(x),
    "cos": lambda x, y: -te.sin(x),
    "tan": lambda x, y: y * y + 1,
    "sinh": lambda x, y: te.cosh(x),
    "cosh": lambda x, y: te.sinh(x),
    "tanh": lambda x, y: 1 - y * y,
    "erf": lambda x, y: te.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
}
_DIVISORS: dict[str, _Rule] = {
    "log": lambda x, y: x,
    "log2": lambda x, y: x * math.log(2),
    "log10": lambda x, y: x * math.log(10),
    "log1p": lambda x, y: x + 1,
    "sqrt": lambda x, y: y * 2,
    "asin": lambda x, y: te.sqrt((1 - x) * (1 + x)),
    "acos": lambda x, y: -te.sqrt((1 - x) * (1 + x)),
    "atan": lambda x, y: x * x + 1,
    "asinh": lambda x, y: te.hypot(x, 1),
    "acosh": lambda x, y: te.sqrt(x - 1) * te.sqrt(x + 1),
    "atanh": lambda x, y: (1 - x) * (1 + x),
}


class Derivatives:
    """Derivatives pass a value's adjoint on to its operands, in the formulas of some operations."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self._formulas = [op.definition for op in ops if isinstance(op, ComputeOp)]
        self._softened: set[frozenset[ir.Buffer]] | None = None

    def of(self, node: ir.Expr, result: ir.Expr, g: Term) -> list[tuple[ir.Expr, Term]]:
        """Returns each operand with its share of `g`. `result` is the node, or a read of it."""
        match node:
            case ir.Cast(a):
                return [(a, g)]
            case ir.Select(test, a, b):
                return [(a, g.where(test)), (b, g.where(ir.negate(test)))]
            case ir.Binary("+", a, b):
                return [(a, g), (b, g)]
            case ir.Binary("-", a, b):
                return [(a, g), (b, -g)]
            case ir.Binary("*", a, ir.Call("sqrt", (x,)) as root) if count := _power_of(a, x):
                # This is x ** (count + 0.5), whose slope at 0 is finite though the root's isn't.
                return [(x, reduce(Term.__mul__, [x] * (count - 1), g * root * (count + 0.5)))]
            case ir.Binary("*", a, b):
                return [(a, g * b), (b, g * a)]
            case ir.Binary("/", a, b):
                return [(a, g / b), (b, -g.where(_is_finite_divisor(b)) / b * a / b)]
            case ir.Binary("max" | "min" as op, a, b):
                return [(x, self._extreme(op, x, other, g)) for x, other in ((a, b), (b, a))]
            case ir.Call(name, args):
                wide = [te.Expr(ir.cast(x, widened(node.dtype))) for x in (result, *args)]
                return list(zip(args, _of_call(name, g, *wide), strict=False))
        raise NotDifferentiable(f"`{node}` has no derivative")

    def _extreme(self, op: str, x: ir.Expr, other: ir.Expr, g: Term) -> Term:
        """Halves a tie, except that ReLU and other clamps at a constant give it nothing."""
        low, high = (x, other) if op == "max" else (other, x)
        if isinstance(resolved(other), ir.Const) and not self._is_softened(x):
            return g.where(ir.negate(ir.Compare("<=", low, high)))
        share = ir.select(ir.Compare("==", x, other), ir.const(0.5, x.dtype), ir.const(1, x.dtype))
        return g.where(ir.negate(ir.Compare("<", low, high))) * share

    def _is_softened(self, x: ir.Expr) -> bool:
        """Returns whether there is an `exp(-abs(x))` too, as in a softplus or `logaddexp`.

        The kinks of `max(x, 0)` and `abs(x)` then cancel, but only if the tie is halved.
        """
        if self._softened is None:
            calls = [call for one in self._formulas for call in ir.find(one, ir.Call)]
            self._softened = {
                _origins(node)
                for call in calls
                if call.name.startswith("exp")
                for node in elementwise_sources(call)
                if isinstance(node, ir.Call) and node.name == "fabs"
            }
        return bool(self._softened) and _origins(x) in self._softened


def _of_call(name: str, g: Term, y: te.Expr, x: te.Expr, *others: te.Expr) -> list[Term]:
    """Returns the share of each argument of a math function, whose result is `y`."""
    node = te.Expr.as_node

    def sign(value: te.Expr) -> ir.Expr:
        return node(te.copysign(1, value))

    if name in _FACTORS:
        return [g * node(_FACTORS[name](x, y))]
    if name in _DIVISORS:
        is_norm = name == "sqrt" and _is_sum_of_squares(node(x))  # which has a kink at 0
        return [(g.where(node(y != 0)) if is_norm else g) / node(_DIVISORS[name](x, y))]
    match name, others:
        case "fabs", ():
            return [g.where(node(x != 0)) * sign(x)]
        case "copysign", (other,):
            return [g.where(node(x != 0)) * sign(x) * sign(other)]
        case "fmod", (other,):
            return [g, -g * node(te.nearbyint((x - y) / other))]
        case "hypot", (other,):
            return [g.where(node(y != 0)) / node(y) * node(side) for side in (x, other)]
        case "atan2", (other,):
            radius = te.hypot(x, other)
            shares = [g.where(node(radius != 0)) / node(radius) * node(v) for v in (other, -x)]
            return [share / node(radius) for share in shares]
        case "pow", (power,):
            if isinstance(constant := node(power), ir.Const):
                base = g * constant * node(te.power(x, constant.value - 1))
                return [base] if constant.value else []
            base = g * node(power) * node(te.power(x, power - 1))
            exponent = g.where(node((x != 0) | (power < 0))) * node(y) * node(te.log(x))
            return [base.where(node(power != 0)), exponent]
    raise NotDifferentiable(f"the function {name!r} has no derivative")


def _power_of(node: ir.Expr, x: ir.Expr, depth: int = 4) -> int:
    """Returns `n` if the node is `x ** n` multiplied out, and otherwise 0."""
    if node is x or not (depth and isinstance(node, ir.Binary) and node.op == "*"):
        return int(node is x)
    left, right = (_power_of(side, x, depth - 1) for side in (node.a, node.b))
    return left + right if left and right else 0


def _is_finite_divisor(divisor: ir.Expr) -> ir.Expr:
    """Returns the condition that a divisor hasn't overflowed, as `1 + exp(-x)` may by design."""
    match resolved(divisor):
        case ir.Load() | ir.Call("sqrt"):
            return ir.TRUE
    return ir.Compare("!=", ir.Call("fabs", (divisor,)), ir.const(math.inf, divisor.dtype))


def _is_sum_of_squares(node: ir.Expr) -> bool:
    """Returns whether a value is the square of a norm, or a variance."""
    match resolved(node):
        case ir.Binary("*", a, b) if a is b:
            return True
        case ir.Binary("*" | "/", a, b):
            is_number = not any(isinstance(x, ir.Load) and x.indices for x in ir.walk(b))
            return is_number and _is_sum_of_squares(a)
        case ir.Binary("+", a, b):
            return _is_sum_of_squares(a) and _is_sum_of_squares(b)
        case ir.Load(buffer) if isinstance(op := buffer.owner.op, ComputeOp):
            reducer = op.definition.reducer
            return bool(reducer and reducer.is_sum) and _is_sum_of_squares(op.definition.values[0])
    return False


def _origins(node: ir.Node) -> frozenset[ir.Buffer]:
    """Returns the inputs and the reductions that a value is an elementwise function of."""
    loads = [one for one in elementwise_sources(node) if isinstance(one, ir.Load)]
    ops = {load.buffer: load.buffer.owner.op for load in loads}
    return frozenset(x for x, op in ops.items() if op.reduce_axis or not isinstance(op, ComputeOp))
