"""These cases are scripts with fragments and pipelined loops.

A script computes tiles of a product. It stores them, or reduces their rows, or multiplies them by a
third matrix straight from registers, as attention does.
"""

from contextlib import contextmanager

from .problems import BATCHES, Problem

KINDS = ("mma script", "wgmma script")
LABELS = ("row reductions", "chained product", "idle warps")


def generate(rng, kind):
    return _Script(rng, kind).case()


class _Script:
    def __init__(self, rng, kind):
        self.rng, self.problem = rng, Problem(rng, kind, BATCHES[:1])
        self.lines, self.indent, self.is_wgmma = [], 1, kind == "wgmma script"
        self.dtype, self.wide, itemsize = (
            self.problem.dtype,
            self.problem.wide,
            self.problem.itemsize,
        )
        self.warps = 4 if self.is_wgmma else rng.randint(1, 4)
        self.groups = rng.choice([1, 1, 2])  # along threadIdx.z
        self.rows = 16 if self.is_wgmma else rng.choice([16, 16, 32])  # of each warp
        self.height = self.rows * self.warps * self.groups
        self.width = rng.choice([64, 64, 128] if self.is_wgmma else [16, 32, 48, 64])
        self.depth = rng.choice([128, 256] if self.is_wgmma else [32, 64, 96, 128]) // itemsize
        # A lane holds the same elements of an accumulator as of an operand only in 16 bits.
        self.ending = rng.choice(["tiles", "tiles", "row reductions", *["chained product"] * 2])
        if itemsize == 1 and self.ending == "chained product":
            self.ending = "tiles"
        self.problem.labels.add(self.ending)
        self.operands = self.problem.operands(is_plain=True, is_k_major=itemsize == 1)
        self.result_width = {"tiles": "N", "row reductions": 2}.get(
            self.ending, rng.choice([16, 32, 48])
        )

    def case(self):
        a, b = self.operands
        buffers = {x.name: f"{x.own}, K" if x.is_k_major else f"K, {x.own}" for x in (a, b)}
        if self.ending == "chained product":
            buffers["V"] = f"N, {self.result_width}"
        buffers["C"] = f"M, {self.result_width}"
        self.add("M, N, K = T.int32(), T.int32(), T.int32()")
        for name, shape in buffers.items():
            dtype = self.wide if name == "C" else self.dtype
            self.add(f"{name} = T.match_buffer({name.lower()}, ({shape}), {dtype!r})")
        reference = self._kernel(f"product({a.reference}, {b.reference})")
        params = ", ".join(f"{name.lower()}: T.handle" for name in buffers)
        text = "\n".join(["@T.prim_func", f"def main({params}):", *self.lines])
        return self.problem.case(text, "", reference, (self.height, self.width, self.depth))

    def add(self, *lines):
        self.lines += ["    " * self.indent + line for line in lines]

    @contextmanager
    def under(self, header):
        """Indents what is added meanwhile, unless there is no header."""
        self.add(*[f"{header}:"] * bool(header))
        self.indent += bool(header)
        yield
        self.indent -= bool(header)

    def _loop(self, var, stop, step):
        stages = self.rng.choice([None, 1, 2, 2, 3, 3])
        loop = f"T.pipelined(0, {stop}, {step}, stages={stages})" if stages else None
        return self.under(f"for {var} in {loop or f'range(0, {stop}, {step})'}")

    def _kernel(self, product):
        """Writes the kernel. Returns its result in NumPy."""
        is_spread = self.ending == "tiles" and self.rng.random() < 0.5
        self.add(
            f"top = T.launch_thread('blockIdx.x', T.ceildiv(M, {self.height})) * {self.height}"
        )
        if is_spread:
            columns = f"T.launch_thread('blockIdx.y', T.ceildiv(N, {self.width}))"
            self.add(f"left = {columns} * {self.width}")
        self.add(
            f"group = T.launch_thread('threadIdx.z', {self.groups})",
            f"warp = group * {self.warps} + T.launch_thread('threadIdx.y', {self.warps})",
            "thread = warp * 32 + T.launch_thread('threadIdx.x', 32)",
            f"first = top + warp * {self.rows}",
        )
        if self.ending == "row reductions":
            self._reduce_rows()
            return f"np.stack([{product}.max(1, initial=0), {product}.sum(1)], 1)"
        if self.ending == "chained product":
            self._chain()
            return f"product(np.tril(np.clip({product}, -9, 9)), V)"
        with self.under(None if is_spread else f"for left in range(0, N, {self.width})"):
            self._scores()
            self._store("S", "left", "N")
        return product

    def _reduce_rows(self):
        for name in ("peak", "total"):
            self.add(f"{name} = T.alloc_buffer(({self.rows},), {self.wide!r}, 'mma.accumulator')")
        self.add("for i in T.mma.elements(peak):", "    peak[i], total[i] = 0, 0")
        with self.under(f"for left in range(0, N, {self.width})"):
            self._scores()
            with self.under("for i in T.mma.elements(peak)"):
                self.add("peak[i] = T.max(peak[i], T.mma.row_max(S[i, :]))")
                self.add("total[i] += T.mma.row_sum(S[i, :])")
        is_writer = "first + i < M and thread % 4 == 0"
        with self.under("for i in T.mma.elements(peak)"), self.under(f"if {is_writer}"):
            self.add("C[first + i, 0], C[first + i, 1] = peak[i], total[i]")

    def _chain(self):
        self._zeros("sums", self.result_width)
        with self._loop("left", "N", self.width):
            self._fetch("V", (self.width, self.result_width), ("left", 0), may_be_plain=True)
            self._scores()
            with self._unless_idle(f"left < first + {self.rows}"):
                self._fragment("P", self.rows, self.width, "mma.a")
                with self.under("for i, j in T.mma.elements(S)"):
                    self.add(
                        "P[i, j] = T.max(T.min(S[i, j], 9), -9) if left + j <= first + i else 0"
                    )
                self._fragment("values", self.result_width, self.width, "mma.b")
                self.add("T.mma.load(values, V_shared, transposed=True)")
                self.add("T.mma.multiply(sums, P, values)")
        self._store("sums", 0, self.result_width)

    def _scores(self):
        """Computes the warp's tile of the product as `S`."""
        (a, b), rng = self.operands, self.rng
        self._zeros("S", self.width)
        with self._loop("k", "K", self.depth):
            for x, length, start in ((a, self.height, "top"), (b, self.width, "left")):
                step = 1 if x.is_k_major else -1
                self._fetch(x.name, (length, self.depth)[::step], (start, "k")[::step])
            if self.is_wgmma:
                rows = _region(a, "group * 64 : group * 64 + 64", ":")
                self.add(
                    f"T.mma.multiply_shared(S, {rows}, B_shared, "
                    f"{not a.is_k_major}, {not b.is_k_major})"
                )
                return
            part = rng.choice([self.depth, 32 // self.problem.itemsize])
            rows, steps = f"warp * {self.rows} : (warp + 1) * {self.rows}", f"at : at + {part}"
            loop = f"for at in T.unroll(0, {self.depth}, {part})"
            with self._unless_idle("first < M"), self.under(loop):
                self._fragment("x", self.rows, part, "mma.a")
                self._fragment("y", self.width, part, "mma.b")
                self.add(f"T.mma.load(x, {_region(a, rows, steps)}, {not a.is_k_major})")
                self.add(f"T.mma.load(y, {_region(b, ':', steps)}, {not b.is_k_major})")
                self.add("T.mma.multiply(S, x, y)")

    def _unless_idle(self, condition):
        if self.rng.random() < 0.5:
            return self.under(None)
        self.problem.labels.add("idle warps")
        return self.under(f"if {condition}")

    def _fetch(self, name, shape, corner, may_be_plain=False):
        swizzle = (self.is_wgmma and not may_be_plain) or self.rng.random() < 0.6
        threads = 32 * self.warps * self.groups
        lanes = self.rng.choice([1, 4, *[16 // self.problem.itemsize] * 3])
        self.add(
            f"{name}_shared = T.alloc_buffer({shape}, {self.dtype!r}, 'shared', {swizzle=})",
            f"fetch({name}_shared, {name}, {corner[0]}, {corner[1]}, thread, {threads}, {lanes})",
        )

    def _fragment(self, name, rows, columns, scope):
        self.add(f"{name} = T.alloc_buffer(({rows}, {columns}), {self.dtype!r}, {scope!r})")

    def _zeros(self, name, columns):
        shape = self.rows, columns
        self.add(f"{name} = T.alloc_buffer({shape}, {self.wide!r}, 'mma.accumulator')")
        self.add(f"for i, j in T.mma.elements({name}):", f"    {name}[i, j] = 0")

    def _store(self, name, left, columns):
        is_inside = f"first + i < M and {left} + j < {columns}"
        with self.under(f"for i, j in T.mma.elements({name})"), self.under(f"if {is_inside}"):
            self.add(f"C[first + i, {left} + j] = {name}[i, j]")


def _region(operand, rows, steps):
    ranges = (rows, steps) if operand.is_k_major else (steps, rows)
    return f"{operand.name}_shared[{', '.join(ranges)}]"
