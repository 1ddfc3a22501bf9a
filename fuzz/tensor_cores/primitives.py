"""These cases put tensor-core schedules together from the primitives, in unusual shapes.

A kernel adds one or two products, each by its own kind of instruction and with its own pipeline.
"""

import math

from tensorc import dtypes

from .problems import BATCHES, Problem

KINDS = ("mma primitives", "wgmma primitives", "tma primitives")
LABELS = ("vthread", "resident operand", "nested fetches", "two products", "shared epilogue")
MAX_SHARED_BYTES = 200 << 10


def generate(rng, kind):
    while (kernel := _Kernel(rng, kind)).shared_bytes > MAX_SHARED_BYTES:
        pass
    return kernel.case()


class _Kernel:
    def __init__(self, rng, kind):
        self.rng, self.problem = rng, Problem(rng, kind, BATCHES[:-1])
        self.lines, self.shared_bytes, self.aligned, self.longest_k = [], 0, set(), None
        problem, family = self.problem, kind.split()[0]
        self._choose_tiles(family)
        families = [family]
        if rng.random() < 0.2:  # A warpgroup's tiles suit mma.sync too.
            families.append("mma" if family == "mma" else rng.choice(["mma", "wgmma", "tma"]))
            problem.labels.add("two products")

        self.store = rng.choice(["registers", "regrouped", "regrouped", "shared", "tma", "tma"])
        width = self.tile["N"] if self.store == "regrouped" else self.block["N"]
        panel = 128 // dtypes.itemsize(problem.out_dtype)
        if width % {"regrouped": 32, "tma": panel}.get(self.store, 1):
            self.store = "registers"  # as the tile's rows are too short
        self._schedule_output()
        sums = [self._product(str(at), one) for at, one in enumerate(families, 1)]
        value, reference = (f"({' - '.join(parts)})" for parts in zip(*sums, strict=True))
        self.reference = problem.define_output(value, reference)

    def case(self):
        compute, schedule = self.problem.source("C"), "\n".join(self.lines)
        tile = (*self.block.values(), self.depth)
        return self.problem.case(
            compute, schedule, self.reference, tile, self.aligned, self.longest_k
        )

    def _choose_tiles(self, family):
        """Chooses a warp's `tile`, and the `threads` along M and N that make a `block`."""
        rng = self.rng
        if family == "mma":
            self.tile = {side: rng.choice([16, 16, 32, 48]) for side in "MN"}
            tags = rng.sample(["threadIdx.y", "threadIdx.z"], 2)
            self.threads = {x: {tag: rng.randint(1, 3)} for x, tag in zip("MN", tags, strict=True)}
        else:
            self.tile = {"M": 16, "N": rng.choice([16, 32, 48, 64, 64, 64, 112, 128, 128])}
            self.threads = {"M": {}, "N": {}}
            self.threads[rng.choice("MN")]["threadIdx.z"] = rng.choice([1, 1, 2, 2, 3])
            self.threads["M"]["threadIdx.y"] = 4
        self.thread_axes = [*self.threads["M"].items(), *self.threads["N"].items()]
        self.thread_axes.append(("threadIdx.x", 32))
        side = rng.choice("MN")
        if rng.random() < 0.3 and self._block(side) <= 128:
            self.threads[side] = {"vthread": 2, **self.threads[side]}
            self.problem.labels.add("vthread")
        self.block = {side: self._block(side) for side in "MN"}
        if self.block["N"] > 256:  # which is the most that TMA copies
            return self._choose_tiles(family)
        self.cluster = {"M": 1, "N": 1}
        if rng.random() < (0.5 if family == "tma" else 0.1):
            self.cluster[rng.choice("MN")] = rng.choice([2, 2, 3, 4])

    def _block(self, side):
        return self.tile[side] * math.prod(self.threads[side].values())

    def _schedule_output(self):
        add, block = self.lines.append, self.block
        if self.store in ("registers", "regrouped"):
            self._store_from_registers("C")
            self._deal_out_tiles()
            return
        self.problem.labels.add("shared epilogue")
        self.shared_bytes += math.prod(block.values()) * dtypes.itemsize(self.problem.out_dtype)
        add("Cs = s.cache_write(C, 'shared')")
        self._store_from_registers("Cs")
        add(f"bM, bN, i, j = s[C].tile(*C.op.axis[-2:], {block['M']}, {block['N']})")
        self._deal_out_tiles()
        add("s[Cs].compute_at(s[C], tile)")
        tags, lengths = zip(*self.thread_axes, strict=True)
        add(f"_, *loops = split(s[C], s[C].fuse(i, j), *{lengths})")
        add(f"for loop, tag in zip(loops, {tags}): bind(s[C], loop, tag)")
        if self.store == "tma":
            add("s[C].tma_store()")

    def _store_from_registers(self, name):
        """Has each lane compute the elements of a stage that it holds of the accumulators."""
        add, run = self.lines.append, 8 if self.store == "regrouped" else 2
        warps = {f"{x}_{tag[-1]}": tag for x in "MN" for tag in self.threads[x]}
        rows, columns = (", ".join(w for w in warps if w[0] == x) + ", " for x in "MN")
        m = (*self.threads["M"].values(), self.tile["M"] // 8, 8)
        n = (*self.threads["N"].values(), self.tile["N"] // (4 * run), 4, run)
        add(f"out = s[{name}]")
        add(f"bM, {rows}i, quad = split(out, out.op.axis[-2], *{m})")
        add(f"bN, {columns.lstrip(', ')}j, lane, run = split(out, out.op.axis[-1], *{n})")
        order = self.rng.sample(list(warps), len(warps))
        inner = self.rng.choice(["i, j", "j, i"])
        add(f"out.reorder(bM, bN, {', '.join(order)}, quad, lane, {inner}, run)")
        self.lines += [f"bind(out, {loop}, {tag!r})" for loop, tag in warps.items()]
        add("bind(out, out.fuse(quad, lane), 'threadIdx.x')")
        add(f"out.unroll(i); out.unroll(j); out.{self.rng.choice(['unroll', 'vectorize'])}(run)")
        add(f"warp = {order[-1]}")

    def _deal_out_tiles(self):
        """Binds the loops over tiles. The innermost is `tile`, and in `row` they share one A."""
        add, rng = self.lines.append, self.rng
        batch, tags, rank = "*C.op.axis[:-2]", ["blockIdx.x", "blockIdx.y", "blockIdx.z"], []
        for side, blocks in self.cluster.items():
            if blocks > 1:
                add(f"b{side}, rank = s[C].split(b{side}, {blocks})")
                add("s[C].reorder(bM, bN, rank); s[C].bind_cluster(rank)")
                tags, rank = tags[1:], ["rank"]
        first, second = rng.sample(tags, 2)
        walk = rng.choice(["fused", "grid", "strided", "chunks", "rows"])
        if walk in ("grid", "rows"):
            add(f"bM = s[C].fuse({batch}, bM); bind(s[C], bM, {first!r})")
            loops = ["bM", *rank, "bN"]
            if walk == "grid":
                add(f"bind(s[C], bN, {second!r})")
        else:
            order = rng.choice(["bM, bN", "bN, bM"])
            add(f"s[C].reorder({order}); block = s[C].fuse({batch}, {order})")
            loops = ["block", *rank]
            if walk == "strided":
                add(f"turn, block = s[C].split(block, {rng.randint(1, 3)})")
            elif walk == "chunks":
                add(f"block, turn = s[C].split(block, nparts={rng.randint(1, 3)})")
                loops.append("turn")
            add(f"bind(s[C], block, {first!r})")
        add(f"s[C].reorder({', '.join(loops)})")
        add(f"tile, row = {loops[-1]}, {loops[-2 if walk == 'rows' else -1]}")

    def _product(self, suffix, family):
        """Defines and schedules one product. Returns an element of it in te, and it in NumPy."""
        rng, problem, add = self.rng, self.problem, self.lines.append
        is_tma, k_mma, name = family == "tma", 32 // problem.itemsize, f"P{suffix}"
        columns = 16 if family == "mma" else self._wgmma_columns()
        # A transposed operand of wgmma has 16-bit elements, and starts at a panel.
        may_transpose = problem.itemsize == 2 and (
            family == "mma" or columns % 64 == 0 or columns == self.block["N"]
        )
        operands = problem.operands(suffix, is_tma, is_tma and not may_transpose)
        blocks, steps = rng.choice([1, 2]), rng.choice([1, 2, 2, 3, 4, 4])
        self.depth = blocks * steps * k_mma
        padded = {x: f"round_up({x}, {self.block[x] * self.cluster[x]})" for x in "MN"}
        padded["K"] = f"round_up(K, {self.depth})"

        add(f"acc = s[{name}]; acc.set_scope('mma.accumulator'); acc.compute_at(out, warp)")
        add(f"k0, k1, k2, k = split(acc, acc.op.reduce_axis[0], {blocks}, {steps}, {k_mma})")
        add(f"i0, j0, i, j = acc.tile(*acc.op.axis[-2:], 16, {columns})")
        loops = ["k0", "k1", *rng.sample(["k2", "i0", "j0"], 3)]
        add(f"acc.reorder({', '.join(loops)}, i, j, k)")
        add("acc.unroll(k2); acc.unroll(i0); acc.unroll(j0)")
        depths = {"k0": self.depth, "k1": steps * k_mma}
        usual, stages, reads, layouts = rng.choice(list(depths)), rng.randint(1 + is_tma, 4), [], []
        resident = rng.choice([None] * 8 + list(operands))
        for operand in operands:
            is_k_major = operand.is_k_major if is_tma or rng.random() < 0.8 else rng.random() < 0.5
            is_k_major |= not may_transpose
            shared = self._pad(operand, padded, is_k_major)
            at = usual if is_tma or rng.random() < 0.4 else rng.choice(list(depths))
            if operand is resident:
                self.longest_k = min(self.longest_k or 128, 2 * self.depth)
                where, depth = f"s[C], {'row' if operand.own == 'M' else 'tile'}", 2 * self.depth
                self._fetch(shared, where, 1, family)
                problem.labels.add("resident operand")
            elif is_tma:
                where, depth = f"acc, {at}", depths[at] * stages
                add(f"s[{shared}].set_scope('shared'); s[{shared}].compute_at({where})")
                add(f"s[{shared}].double_buffer({stages}); s[{shared}].tma_load()")
                self.aligned.add("K" if is_k_major else operand.own)
            else:
                self._fetch(shared, f"acc, {at}", rng.choice([stages, stages, 1]), family)
                depth = depths[at] * stages
                problem.labels |= {"nested fetches"} if at != usual and blocks > 1 else set()
            rounded = max(depth * problem.itemsize, 128 * stages) + 64 * stages
            self.shared_bytes += max(self.block[operand.own], 64) * rounded
            read = f"{shared}[{problem.n}{'{i}, k' if is_k_major else 'k, {i}'}]"
            if family == "mma":
                inside = rng.choice(loops[loops.index(at) :])
                read = self._load_fragment(operand, read, padded, inside, is_k_major)
            reads.append(f"{read}.astype({problem.wide!r})")
            layouts.append(not is_k_major)

        options = "" if family == "mma" else f", {columns}, *{layouts}"
        intrinsic = "multiply" if family == "mma" else "multiply_shared"
        add(f"acc.tensorize(i, te.mma.{intrinsic}({problem.dtype!r}{options}))")
        shape = f"{padded['M']}, {padded['N']}"
        term = f"{reads[0].format(i='i')} * {reads[1].format(i='j')}"
        problem.lines.append(f"k = te.reduce_axis((0, {padded['K']}), 'k')")
        problem.compute(name, shape, "i, j", f"te.sum({term}, axis=k)")
        if self.store == "regrouped":
            name = self._regroup(name, shape)
        a, b = operands
        return f"{name}[{problem.n}i, j]", f"product({a.reference}, {b.reference})"

    def _wgmma_columns(self):
        width = self.tile["N"]
        return self.rng.choice([width] * 3 + [n for n in (16, 32, 64) if width % n == 0])

    def _pad(self, operand, padded, is_k_major):
        name, step = f"{operand.name}_shared", 1 if is_k_major else -1
        shape, axes = (", ".join(x[::step]) for x in ([padded[operand.own], padded["K"]], "ik"))
        value = f"te.if_then_else(te.all(i < {operand.own}, k < K), {operand.at('i', 'k')}, 0)"
        self.problem.compute(name, shape, axes, value)
        return name

    def _fetch(self, name, where, stages, family):
        rng, chunk = self.rng, 16 // self.problem.itemsize
        threads = rng.choice([self.thread_axes, self.thread_axes[::-1]])
        lanes = rng.choice([2, 4, chunk, chunk, chunk])
        self.lines.append(
            f"schedules.cooperative_fetch(s[{name}], ({where}), {threads}, {lanes}, {stages})"
        )
        if family == "mma":  # wgmma has a layout of its own
            align = f"storage_align({name}.op.axis[-2], {2 * chunk}, {chunk})"
            self.lines += rng.choice([[], [f"s[{name}].swizzle()"], [f"s[{name}].{align}"]])

    def _load_fragment(self, operand, read, padded, at, is_k_major):
        problem, name = self.problem, f"{operand.name}_fragment"
        scope = "mma.a" if operand.own == "M" else "mma.b"
        problem.compute(name, f"{padded[operand.own]}, {padded['K']}", "i, k", read.format(i="i"))
        intrinsic = f"load({scope!r}, {problem.dtype!r}, {not is_k_major})"
        self._in_tiles(name, scope, f"acc, {at}", 32 // problem.itemsize, intrinsic)
        return f"{name}[{problem.n}{{i}}, k]"

    def _regroup(self, sums, shape):
        problem, name = self.problem, f"{sums}_rows"
        problem.compute(name, shape, "i, j", f"{sums}[{problem.n}i, j]")
        self._in_tiles(name, "mma.rows", "out, warp", 32, f"regroup({problem.wide!r})")
        return name

    def _in_tiles(self, name, scope, where, width, intrinsic):
        self.lines += [
            f"x = s[{name}]; x.set_scope({scope!r}); x.compute_at({where})",
            f"x0, x1, x2, _ = x.tile(*x.op.axis[-2:], 16, {width})",
            f"x.unroll(x0); x.unroll(x1); x.tensorize(x2, te.mma.{intrinsic})",
        ]
