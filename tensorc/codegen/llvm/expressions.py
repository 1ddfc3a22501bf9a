"""A ValueEmitter emits indices, values, loads and stores."""

from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from functools import reduce

from tensorc import dtypes, ir
from tensorc.codegen.code import bits_of, error_status

from . import arithmetic, builder, dot_products
from .builder import VOID, FunctionBuilder, Value, constant, i32, i64, memory_type, register_type

STATUS = "status"  # the name under which a function knows where to report a failure
Names = dict[Hashable, Value]


def _square_side(load: ir.TileLoad, lanes: int) -> int | None:
    """Returns the side of the squares to transpose, whose rows are at most 128 bits, or None."""
    sides = [side for side in (16, 8, 4, 2) if side * dtypes.bits(load.dtype) <= 128]
    side = next((side for side in sides if lanes % side == 0 and side <= load.steps), None)
    return side if side and load.step.const < load.steps // side * side else None


class ValueEmitter:
    """A ValueEmitter emits expressions. What depends on a vectorized loop becomes a vector."""

    def __init__(self, code: FunctionBuilder, names: Names, errors: list[str]) -> None:
        self.code, self.errors = code, errors
        # Buffers, variables and what has been computed from them, where that is still in scope.
        self.names = names
        # What depends on memory or on the lane, which holds only for this statement.
        self.transient: Names = {}
        self.vector_loop: ir.For | None = None
        # The lanes that are running, if not all. At least one always is.
        self.mask: Value | None = None

    @property
    def lanes(self) -> int:
        return (self.vector_loop.length or 1) if self.vector_loop else 1

    def varies(self, node: ir.Node) -> bool:
        return self.vector_loop is not None and self.vector_loop.var in node.vars

    def bind(self, name: Hashable, value: Value, dtype: str) -> None:
        """Gives a scalar parameter its value, which is as it lies in memory."""
        if isinstance(name, ir.Var):
            value = arithmetic.cast(self.code, value, dtype, "int64")
        self.names[name] = self._from_memory(value, dtype)

    def error_code(self, message: str) -> Value:
        return i32(error_status(self.errors, message))

    def fail(self, status: Value) -> None:
        self.code.line(f"store atomic {status}, {self.names[STATUS]} monotonic, align 4")

    @contextmanager
    def scope(self, written: Container[Hashable] | None = None) -> Iterator[None]:
        """Encloses a side of a branch, or a loop, whose results can't be used afterwards."""
        saved = self.names, self.transient, self.vector_loop, self.mask
        self.names, self.transient = dict(self.names), dict(self.transient)
        with self.code.region(written):
            yield
        self.names, self.transient, self.vector_loop, self.mask = saved

    def emit_if(self, condition: Value, emit: Callable[[], Value | None]) -> Value | None:
        """Runs `emit` for the lanes where the condition holds. Elsewhere its result is zero."""
        code = self.code
        body, after = code.labels(2)
        mask, before = self.mask, code.block
        if condition.lanes > 1:
            mask = code.binary("and", mask, condition) if mask else condition
            bits = code.bitcast(mask, f"i{self.lanes}")
            condition = code.binary("icmp ne", bits, constant(0, bits.element))
        with self.scope():
            self.mask = mask
            code.branch(condition, body, after)
            code.start(body)
            result, last = emit(), code.block
        code.jump(after)
        code.start(after)
        if result is None:
            return None
        phi = f"phi {result.type} [{result.ref}, %{last}], [zeroinitializer, %{before}]"
        return code.emit(phi, result.element, result.lanes)

    def negated(self, condition: Value) -> Value:
        return self.code.binary("xor", condition, constant(1, "i1"))

    def index(self, index: ir.Index) -> Value:
        if not index.terms:
            return i64(index.const)
        known = self._memo(index)
        if index not in known:
            known[index] = self._index(index)
        return known[index]

    def value(self, expr: ir.Expr) -> Value:
        if expr not in self.transient:
            self.transient[expr] = self._value(expr)
        return self.transient[expr]

    def _memo(self, index: ir.Index) -> Names:
        return self.transient if self.varies(index) or ir.FromValue in index.kinds else self.names

    def _index(self, index: ir.Index) -> Value:
        code = self.code
        match index:
            case ir.Var():
                loop = self.vector_loop
                assert loop and index is loop.var
                steps = builder.constant_vector(range(self.lanes), "i64")
                return code.binary("add", self.index(loop.start), steps)
            case ir.Named(_, formula):
                return self.index(formula)
            case ir.FromValue(expr):
                return arithmetic.cast(code, self.value(expr), expr.dtype, "int64")
            case ir.IndexOp("//", a, ir.Sum((), divisor)) if divisor.bit_count() == 1:
                return code.binary("ashr", self.index(a), i64(divisor.bit_length() - 1))
            case ir.IndexOp("%", a, ir.Sum((), divisor)) if divisor.bit_count() == 1:
                return code.binary("and", self.index(a), i64(divisor - 1))
            case ir.IndexOp(op, a, b):
                return arithmetic.binary(code, op, "int64", self.index(a), self.index(b))
        if index.const:
            return code.binary("add", self.index(index - index.const), i64(index.const))
        # The innermost variable is added last, so that LLVM can hoist the rest out of its loop.
        *outer, (monomial, coefficient) = index.terms
        factors = [] if coefficient == 1 else [i64(coefficient)]
        factors += map(self.index, reversed(monomial))
        term = reduce(lambda a, b: code.binary("mul", a, b), factors)
        return code.binary("add", self.index(ir.from_terms(dict(outer))), term) if outer else term

    def _value(self, expr: ir.Expr) -> Value:
        code = self.code
        match expr:
            case ir.Load():
                return self.load(expr)
            case ir.Binary("+", addend, ir.Binary("*", a, b)) | ir.Binary(
                "+", ir.Binary("*", a, b), addend
            ) if expr.dtype in dtypes.FLOATS:
                return code.intrinsic("fmuladd", self.value(a), self.value(b), self.value(addend))
            case ir.Binary("min" | "max" as op, a, b) if expr.dtype in dtypes.FLOATS:
                return arithmetic.float_extreme(code, op, self._extreme_operands(op, a, b))
            case ir.Binary("+", _, ir.PackedDot()) | ir.PackedDot() if native := self._dots(expr):
                return native
            case ir.Binary(op, a, b):
                return arithmetic.binary(code, op, a.dtype, self.value(a), self.value(b))
            case ir.Const(_, dtype) if dtype in dtypes.HALVES:
                return constant(bits_of(expr.value, dtype), "i16")
            case ir.Const(_, dtype):
                return constant(expr.value, register_type(dtype))
            case ir.FromIndex(index, dtype):
                return arithmetic.cast(code, self.index(index), "int64", dtype)
            case ir.Cast(operand, dtype):
                return arithmetic.cast(code, self.value(operand), operand.dtype, dtype)
            case ir.Reinterpret(operand, dtype):
                return code.convert("bitcast", self.value(operand), register_type(dtype))
            case ir.Call(_, args):
                return arithmetic.math_function(code, expr, [self.value(arg) for arg in args])
            case ir.Compare(op, a, b):
                return arithmetic.compare(code, op, a.dtype, self.value(a), self.value(b))
            case ir.NonNegative(index):
                return self._non_negative(index)
            case ir.PackedDot():
                return self.value(expr.expand())
            case ir.Not(operand):
                return self.negated(self.value(operand))
            case ir.And(parts) | ir.Or(parts):
                op = "and" if isinstance(expr, ir.And) else "or"
                return reduce(lambda a, b: code.binary(op, a, b), map(self.value, parts))
            case ir.Select(condition, then, otherwise):
                test = self.value(condition)
                for shared in expr.common_selects:
                    self.value(shared)
                sides = self._side(test, then), self._side(self.negated(test), otherwise)
                return code.select(test, *sides)
            case ir.Trap(message, dtype):
                self.fail(self.error_code(message))
                return constant(0, register_type(dtype))
        return self.names[expr]

    def _dots(self, expr: ir.Expr) -> Value | None:
        """Emits a dot product, or a sum that ends in unsigned ones, if the CPU has a way to."""
        start, dots = dot_products.split_sum(expr)
        if dots:
            operands = [
                dot_products.UnsignedDot.of(dot, self.value(dot.a), self.value(dot.b))
                for dot in dots
            ]
            return dot_products.add_unsigned_dots(self.code, self.value(start), operands)
        if isinstance(expr, ir.PackedDot):
            a, b = self.value(expr.a), self.value(expr.b)
            return dot_products.signed_dot(self.code, a, b, expr.group)
        return None

    def _extreme_operands(self, op: str, a: ir.Expr, b: ir.Expr) -> list[Value]:
        """Takes three operands of a nested min or max at once, as one compare finds two NaNs."""
        if isinstance(a, ir.Binary) and a.op == op and a not in self.transient:
            return [self.value(a.a), self.value(a.b), self.value(b)]
        if isinstance(b, ir.Binary) and b.op == op and b not in self.transient:
            return [self.value(a), self.value(b.a), self.value(b.b)]
        return [self.value(a), self.value(b)]

    def _side(self, taken: Value, expr: ir.Expr) -> Value:
        """Emits one side of a select, with a branch only if it could fault, or calls libm."""
        if not self._needs_branch(expr):
            return self.value(expr)
        result = self.emit_if(taken, lambda: self.value(expr))
        assert result
        return result

    def _needs_branch(self, expr: ir.Expr) -> bool:
        pending: list[ir.Node] = [expr]
        seen = set(pending)
        while pending:
            match node := pending.pop():
                case _ if node in self.transient:
                    continue
                case ir.Trap() | ir.Call(is_instruction=False):
                    return True
                case ir.Load(buffer) if buffer.scope != ir.ACCUMULATOR:
                    return True
            pending += [child for child in node.children if child not in seen]
            seen.update(node.children)
        return False

    def _non_negative(self, index: ir.Index) -> Value:
        loop = self.vector_loop
        slope = index.slope(loop.var) if loop else None
        if not (loop and slope and slope.value and abs(slope.value) < 1 << 16):
            return self.code.binary("icmp sge", self.index(index), i64(0))
        # A tail's mask: compare in 32 bits, which takes half the registers.
        first = ir.substitute(index, {loop.var: loop.start})
        clamped = self.index(ir.maximum(ir.minimum(first, 1 << 30), -1 << 30))
        needed = builder.constant_vector([-slope.value * at for at in range(self.lanes)], "i32")
        return self.code.binary("icmp sge", self.code.convert("trunc", clamped, "i32"), needed)

    def load(self, node: ir.Load) -> Value:
        """Emits a scalar, contiguous, strided or gathered load, masked where lanes are off."""
        code, buffer, (offset,) = self.code, node.buffer, node.indices
        element, align = memory_type(buffer.dtype), dtypes.itemsize(buffer.dtype)

        def plain(at: ir.Index, lanes: int = 1) -> Value:
            pointer = self.address(buffer, at)
            text = f"load {builder.vector_type(element, lanes)}, {pointer}, align {align}"
            return self.read(buffer, text, element, lanes, pointer)

        if not self.varies(offset):
            result = plain(offset)
        elif repeated := self._repeated_offsets(buffer, offset):
            result = code.pack([plain(at) for at in repeated])
        elif self._mask_for(buffer) and (pairs := self._masked_pairs(buffer, offset)):
            result = pairs
        elif (lanes := self._lane_offsets(buffer, offset)) is None:
            name, pointer, mask = self._masked_access(buffer, offset, "load", "gather")
            zeros = Value("zeroinitializer", element, self.lanes)
            args = [pointer, i32(align), mask, zeros]
            text = code.call_text(f"{name}.{zeros.suffix}.{pointer.suffix}", args, zeros)
            result = self.read(buffer, text, element, self.lanes, pointer, mask)
        elif len(lanes) == 1:
            result = plain(lanes[0], self.lanes)
        elif isinstance(node, ir.TileLoad) and (side := _square_side(node, self.lanes)):
            column = node.step.const % side
            rows = [plain(at - column, side) for at in lanes]
            result = code.transposed(rows, column)
        elif (stride := (lanes[1] - lanes[0]).value or 0) == 2 or 2 < stride <= self.lanes // 2:
            # Whole vectors are shuffled together. The last is moved back, to end at the last lane.
            count, span = self.lanes, stride * (self.lanes - 1) + 1
            result = plain(lanes[0], count)
            picks = [min(lane * stride, count - 1) for lane in range(count)]
            for start in [min(at, span - count) for at in range(count, span, count)]:
                for lane in range(-(-start // stride), min(count, -(-(start + count) // stride))):
                    picks[lane] = count + lane * stride - start
                result = code.shuffle(result, plain(lanes[0] + start, count), picks)
                picks = list(range(count))
        else:
            result = code.pack([plain(at) for at in lanes])
        return self._from_memory(result, buffer.dtype)

    def _masked_pairs(self, buffer: ir.Buffer, offset: ir.Index) -> Value | None:
        """Emits a masked load with a stride of 2 as a contiguous one, which beats a gather."""
        code, loop, mask, lanes = self.code, self.vector_loop, self.mask, self.lanes
        assert loop and mask
        slope, rest = offset.split(loop.var)
        if slope.value != 2 or self.varies(rest) or dtypes.bits(buffer.dtype) < 32:
            return None  # AVX2 can't mask narrower elements.
        off = code.splat(constant(0, "i1"), lanes)
        even = code.shuffle(mask, off, [lanes if at % 2 else at // 2 for at in range(2 * lanes)])
        zeros = Value("zeroinitializer", memory_type(buffer.dtype), 2 * lanes)
        pointer = self.address(buffer, rest + loop.start * 2)
        args = [pointer, i32(dtypes.itemsize(buffer.dtype)), even, zeros]
        text = code.call_text(f"llvm.masked.load.{zeros.suffix}.p0", args, zeros)
        wide = self.read(buffer, text, zeros.element, zeros.lanes, pointer, even)
        return code.shuffle(wide, wide, range(0, 2 * lanes, 2))

    def read(
        self, buffer: ir.Buffer, text: str, element: str, lanes: int, *operands: Value
    ) -> Value:
        """Emits an instruction that reads a buffer, unless an earlier one has the value."""
        return self.code.read(buffer, text, element, lanes, *operands)

    def store(self, node: ir.Store, value: Value) -> None:
        code, buffer, (offset,) = self.code, node.buffer, node.indices
        value = code.splat(code.convert("zext", value, memory_type(buffer.dtype)), self.lanes)
        align = dtypes.itemsize(buffer.dtype)
        lanes = self._lane_offsets(buffer, offset) if self.vector_loop else [offset]
        if lanes is None:
            name, pointer, mask = self._masked_access(buffer, offset, "store", "scatter")
            args = [value, pointer, i32(align), mask]
            code.call(f"{name}.{value.suffix}.{pointer.suffix}", args, VOID)
        else:
            for number, at in enumerate(lanes):
                part = value if len(lanes) == 1 else code.lane(value, number)
                code.line(f"store {part}, {self.address(buffer, at)}, align {align}")
        code.forget(buffer)

    def prefetch(self, node: ir.Prefetch) -> None:
        (offset,), loop = node.indices, self.vector_loop
        first = ir.substitute(offset, {loop.var: loop.start}) if loop else offset
        read, keep_close, data = i32(0), i32(3), i32(1)
        pointer = self.address(node.buffer, first)
        self.code.call("llvm.prefetch.p0", [pointer, read, keep_close, data], VOID)

    def address(self, buffer: ir.Buffer, offset: ir.Index) -> Value:
        """Emits a pointer. The constant is added last, so that a tile's accesses share the rest."""
        code, element = self.code, memory_type(buffer.dtype)
        known, key = self._memo(offset), (buffer, offset.terms)
        if key not in known:
            known[key] = code.offset(self.names[buffer], element, self.index(offset - offset.const))
        pointer = known[key]
        if offset.const:
            return code.offset(pointer, element, code.splat(i64(offset.const), pointer.lanes))
        return pointer

    def _from_memory(self, value: Value, dtype: str) -> Value:
        return self.code.binary("icmp ne", value, constant(0, "i8")) if dtype == "bool" else value

    def _mask_for(self, buffer: ir.Buffer) -> Value | None:
        return None if buffer.scope == ir.ACCUMULATOR else self.mask

    def _lane_offsets(self, buffer: ir.Buffer, offset: ir.Index) -> list[ir.Index] | None:
        """Returns each lane's offset, only the first if they are contiguous, or None."""
        loop = self.vector_loop
        assert loop
        slope, rest = offset.split(loop.var)
        if self.varies(slope) or self.varies(rest) or self._mask_for(buffer):
            return None
        first = rest if loop.start is ir.ZERO else rest + slope * loop.start
        return [first] if slope is ir.ONE else [first + slope * at for at in range(self.lanes)]

    def _repeated_offsets(self, buffer: ir.Buffer, offset: ir.Index) -> list[ir.Index] | None:
        """Returns each lane's offset if it has a quotient by a constant, as upsampling's does.

        Scalar loads are then quicker than a gather, whose lanes divide one by one as well.
        """
        loop = self.vector_loop
        assert loop
        varying = [x for x in ir.find(offset, ir.IndexOp) if loop.var in x.vars]
        is_quotient = varying and all(x.op == "//" and x.b.value for x in varying)
        if not is_quotient or self._mask_for(buffer) or ir.contains(offset, ir.FromValue):
            return None
        return [ir.substitute(offset, {loop.var: loop.start + at}) for at in range(self.lanes)]

    def _masked_access(
        self, buffer: ir.Buffer, offset: ir.Index, contiguous: str, scattered: str
    ) -> tuple[str, Value, Value]:
        """Returns the masked intrinsic's name, its pointer or pointers, and its mask."""
        code, loop = self.code, self.vector_loop
        assert loop
        mask = self._mask_for(buffer) or code.splat(constant(1, "i1"), self.lanes)
        if offset.slope(loop.var) is ir.ONE:
            first = self.address(buffer, offset + loop.start - loop.var)
            return f"llvm.masked.{contiguous}", first, mask
        pointers = code.splat(self.address(buffer, offset), self.lanes)
        return f"llvm.masked.{scattered}", pointers, mask
