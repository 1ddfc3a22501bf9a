"""A stage has the schedule primitives that arrange one operation's loops."""

from __future__ import annotations

import numbers

from tensorc import ir

from .axis import Fuse, IterVar, Split, ThreadAxis, split_lengths
from .expr import ExprLike, IndexLike, as_condition
from .intrinsic import TensorIntrinsic
from .stage_state import PrefetchRequest, StageState, exceeded_split_limit
from .tensor import Tensor

# Accepted so that existing schedules run. The thread pool and the unroller have no use for them.
_IGNORED_PRAGMAS = (
    "unroll_explicit",
    "parallel_launch_point",
    "parallel_stride_pattern",
    "parallel_barrier_when_finish",
)


class Stage(StageState):
    """A Stage is the loop nest of one operation in a schedule: `s[T]` for a tensor `T`.

    Its methods are the schedule primitives. They only record what is asked, and `tensorc.lower`
    shows the result. An illegal one raises a `ScheduleError`, at once or when it is lowered.

    Attributes:
        op: The operation, whose `axis` and `reduce_axis` are the loops to start from.
        leaf_iter_vars: The loops as they are now, outermost first.
    """

    attached_at: tuple[Stage, IterVar] | None

    def split(
        self, parent: IterVar, factor: IndexLike | None = None, nparts: IndexLike | None = None
    ) -> tuple[IterVar, IterVar]:
        """Splits a loop into an outer and an inner one, and returns those two axes.

        The factor need not divide the axis: the tail is guarded. With `factor=16`:

        ```text
        for i in range(64):    ->    for i.outer in range(4):
            B[i] = ...                   for i.inner in range(16):
                                             B[i.outer * 16 + i.inner] = ...
        ```

        Args:
            parent: The axis to split.
            factor: The length of the inner loop, as a number or a size.
            nparts: The length of the outer loop, in place of `factor`.
        """
        at = self._serial_position(parent, "split")
        if (factor is None) == (nparts is None):
            raise self.error("split", parent, "give either factor or nparts")
        amount = self._split_factor(parent, nparts if factor is None else factor)
        amounts = (None, amount) if factor is None else (amount, None)
        outer_length, inner_length = split_lengths(parent.length, *amounts)
        outer = IterVar(f"{parent.name}.outer", outer_length, parent.is_reduction)
        inner = IterVar(f"{parent.name}.inner", inner_length, parent.is_reduction)
        split = Split(parent, outer, inner, *amounts)
        if problem := exceeded_split_limit([*self.relations, split]):
            raise self.error("split", parent, problem)
        self.relations.append(split)
        self.leaf_iter_vars[at : at + 1] = [outer, inner]
        self._move_pragma([parent], outer)
        return outer, inner

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: IndexLike, y_factor: IndexLike
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Splits two loops into tiles, and returns `x.outer, y.outer, x.inner, y.inner`.

        With the factors 8 and 16:

        ```text
        for i in range(64):        ->    for i.outer in range(8):
            for j in range(32):              for j.outer in range(2):
                ...                              for i.inner in range(8):
                                                     for j.inner in range(16):
                                                         ...
        ```

        Args:
            x_parent: The first axis.
            y_parent: The second axis.
            x_factor: The tile's length along the first axis.
            y_factor: The tile's length along the second axis.
        """
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *axes: IterVar) -> IterVar:
        """Fuses adjacent loops into one, and returns its axis.

        ```text
        for i in range(64):        ->    for i.j.fused in range(2048):
            for j in range(32):              B[i.j.fused // 32, i.j.fused % 32] = ...
                B[i, j] = ...
        ```

        Args:
            *axes: The loops, which are all spatial or all reductions. With none, this adds an
                outermost loop of one iteration.
        """
        self.compute_op("fuse")
        if len(axes) == 1:
            self.position(axes[0], "fuse")
            return axes[0]
        ordered = sorted(axes, key=lambda axis: self._serial_position(axis, "fuse"))
        first = self.position(ordered[0], "fuse") if axes else 0
        for at, axis in enumerate(ordered, first):
            if self.position(axis, "fuse") != at:
                reason = f"it must come right after {ordered[at - first - 1].name!r}; reorder first"
                raise self.error("fuse", axis, reason)
            if axis.is_reduction != ordered[0].is_reduction:
                raise self.error("fuse", axis, "a reduction axis can't be fused with a spatial one")
        name = ".".join([*[axis.name for axis in ordered], "fused"])
        length = ir.product(axis.length for axis in ordered)
        fused = IterVar(name, length, any(axis.is_reduction for axis in ordered))
        self.relations.append(Fuse(tuple(ordered), fused))
        self.leaf_iter_vars[first : first + len(axes)] = [fused]
        self._move_pragma(ordered, fused)
        return fused

    def reorder(self, *axes: IterVar) -> None:
        """Puts loops in the given order, in the positions that they hold now.

        ```text
        for i in range(64):        ->    for j in range(32):
            for j in range(32):              for i in range(64):
                B[i, j] = ...                    B[i, j] = ...
        ```

        Args:
            *axes: The loops, outermost first. An axis must stay outside any reduction whose
                length depends on it.
        """
        places = [self.position(axis, "reorder") for axis in axes]
        for axis, place in zip(axes, places, strict=True):
            if places.count(place) > 1:
                raise self.error("reorder", axis, "it is listed twice")
        for axis, place in zip(axes, sorted(places), strict=True):
            self.leaf_iter_vars[place] = axis

    def unroll(self, axis: IterVar) -> None:
        """Unrolls a loop fully.

        ```text
        for i in range(8):    ->    for i in unrolled(8):
        ```

        Args:
            axis: The loop. One of symbolic length stays serial.
        """
        self._check_unbound(axis, "unroll")
        self.kinds[axis.index] = ir.LoopKind.UNROLLED

    def vectorize(self, axis: IterVar) -> None:
        """Runs a loop in vector instructions.

        ```text
        for i in range(8):    ->    for i in vectorized(8):
        ```

        Args:
            axis: A spatial loop of any length. Its tail is masked or shortened.
        """
        self._make_independent(axis, "vectorize", ir.LoopKind.VECTORIZED)

    def parallel(self, axis: IterVar) -> None:
        """Shares a loop's iterations among the CPU's threads. On a GPU it does nothing.

        ```text
        for i in range(8):    ->    for i in parallel(8):
        ```

        Args:
            axis: A spatial loop. Inside another parallel loop, it stays serial.
        """
        self._make_independent(axis, "parallelize", ir.LoopKind.PARALLEL)

    def bind(self, axis: IterVar, thread: ThreadAxis) -> None:
        """Gives each iteration of a loop to one block, thread or virtual thread of a GPU.

        ```text
        for i in range(64):    ->    with launch(threadIdx.x=64):
            B[i] = ...                   B[threadIdx.x] = ...
        ```

        Args:
            axis: The loop. A reduction axis may take a thread index, which makes a cross-thread
                reduction.
            thread: The index, from `te.thread_axis`.
        """
        self.position(axis, "bind")
        if not isinstance(thread, ThreadAxis):
            raise self.error("bind", axis, f"it takes a te.thread_axis, not {thread!r}")
        if axis.index in self.bindings and self.bindings[axis.index].tag == thread.tag:
            self.bindings[axis.index] = thread  # as in a loop that builds for each GPU in turn
            return
        self._serial_position(axis, "bind")
        if axis.is_reduction and not thread.tag.startswith("threadIdx"):
            reason = f"a reduction can't cross {thread.tag}; rfactor it first"
            raise self.error("bind", axis, reason)
        is_virtual = thread.tag == "vthread"
        if not is_virtual and any(other.tag == thread.tag for other in self.bindings.values()):
            raise self.error("bind", axis, f"another of its axes is bound to {thread.tag}")
        self.kinds[axis.index] = ir.LoopKind.VIRTUAL if is_virtual else ir.LoopKind.BOUND
        self.bindings[axis.index] = thread

    def bind_cluster(self, axis: IterVar) -> None:
        """Binds a loop to `blockIdx.x`, and makes its blocks one cluster. It needs sm_90.

        They run together, and share each `tma_load` that is the same for all of them: each fetches
        a part, and multicasts it. Bind the loop over the clusters to `blockIdx.y`.

        ```text
        for i in range(2):    ->    with launch(blockIdx.x=2, cluster=True):
            B[i] = ...                  B[blockIdx.x] = ...
        ```

        Args:
            axis: A spatial loop of a kernel's outermost stage, with a constant length up to 8.
        """
        self.bind(axis, ThreadAxis("blockIdx.x", ""))
        self.has_cluster = True

    def set_store_predicate(self, predicate: ExprLike) -> None:
        """Lets only some threads store the result.

        ```text
        with launch(threadIdx.x=64):    ->    with launch(threadIdx.x=64):
            B[threadIdx.x] = ...                  if threadIdx.x < 1:
                                                      B[threadIdx.x] = ...
        ```

        Args:
            predicate: The condition for storing, such as `thread_x.var.equal(0)`.
        """
        self.compute_op("set the store predicate of")
        self.store_predicate = as_condition(predicate)

    def double_buffer(self, stages: int = 2) -> None:
        """Pipelines a shared buffer: its next tiles are loaded while the current one is used.

        From sm_80, plain copies use `cp.async`. Leaving out the barriers and waits:

        ```text
        for i in range(64):        ->    A.shared[0, j] = A[0, j]
            A.shared[j] = A[i, j]        for i in range(64):
            B[i, j] = A.shared[j]            if i < 63:
                                                 A.shared[(i + 1) % 2, j] = A[i + 1, j]
                                             B[i, j] = A.shared[i % 2, j]
        ```

        Args:
            stages: The number of copies of the buffer. Loads run `stages - 1` iterations ahead.
        """
        self._check_movable("double-buffer")
        if not isinstance(stages, numbers.Integral) or stages < 1:
            raise self.error("double-buffer", None, f"stages must be 1 or more, not {stages!r}")
        self.buffer_stages = int(stages)

    def tma_load(self) -> None:
        """Has Hopper's TMA fill this shared stage, in place of its loops.

        The stage copies a tile of a tensor in global memory, with zeros outside it, and only
        `wgmma` reads it. It needs `double_buffer`. The kernel gets one more warpgroup, which
        issues the loads and runs ahead of the rest, even into the next iteration of outer loops.

        ```text
        for i in range(64):                ->    tensor_load(&A.shared[0, 0], &A[0, 0], ...)
            for k in range(64):
                A.shared[i, k] = A[i, k]
        ```

        The tensor's rows must be multiples of 16 bytes. If they may not be, a call checks that.
        """
        self._check_movable("load by TMA")
        self.tma = "load"

    def tma_store(self) -> None:
        """Has Hopper's TMA store a stage that copies a shared one, as after `cache_write`.

        It replaces the loops inside the one that the shared stage is computed at, and goes on in
        the background. Where the tensor's rows aren't multiples of 16 bytes, the loops run instead.

        ```text
        for i in range(64):                ->    tensor_store(&C[0, 0], &C.shared[0, 0], ...)
            for j in range(64):
                C[i, j] = C.shared[i, j]
        ```
        """
        self.compute_op("store by TMA")
        self.tma = "store"

    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pads a temporary's stride along one axis, usually to avoid bank conflicts.

        The loops stay as they are. With the first axis, `factor=32` and `offset=1`:

        ```text
        B[i, j] is at i * 32 + j    ->    B[i, j] is at i * 33 + j
        ```

        Args:
            axis: One of the tensor's own axes, from `op.axis`.
            factor: The modulus, in elements.
            offset: The stride is padded until `stride % factor == offset`.
        """
        dimensions = [at for at, root in enumerate(self.op.axis) if root is axis]
        if not dimensions:
            raise self.error("align", axis, "it isn't one of the tensor's own axes")
        if not all(isinstance(n, numbers.Integral) for n in (factor, offset)) or factor < 1:
            reason = "factor and offset are whole numbers, factor at least 1"
            raise self.error("align", axis, reason)
        self.alignments.append((dimensions[0], int(factor), int(offset) % int(factor)))

    def swizzle(self) -> None:
        """Rotates each row of a shared buffer in 16-byte steps, to avoid bank conflicts.

        Unlike `storage_align`, it takes no extra memory. For rows of 32 float32:

        ```text
        A.shared[i, j]    ->    A.shared[i, j % 4 + ((j // 4 + i % 8) % 8) * 4]
        ```
        """
        if len(self._check_movable("swizzle").axis) < 2:
            raise self.error("swizzle", None, "it has no rows")
        self.is_swizzled = True

    def tensorize(self, axis: IterVar, intrinsic: TensorIntrinsic) -> None:
        """Replaces the loops from an axis inward with an intrinsic that computes the same.

        With `axis=j`, and an intrinsic that doubles two elements by adding:

        ```text
        for i in range(64):                ->    for i in range(64):
            for j in range(2):                       B[i, 0] = A[i, 0] + A[i, 0]
                B[i, j] = A[i, j] * 2.0              B[i, 1] = A[i, 1] + A[i, 1]
        ```

        Args:
            axis: The outermost loop to replace. The tiles may have no tail.
            intrinsic: The intrinsic, from `te.decl_tensor_intrin` or `te.mma`.
        """
        self.position(axis, "tensorize")
        if not isinstance(intrinsic, TensorIntrinsic):
            raise self.error("tensorize", axis, f"{intrinsic!r} isn't from te.decl_tensor_intrin")
        self.tensorized = axis, intrinsic

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Moves this stage into a consumer's loop, to compute just what each iteration reads.

        With `s[B].compute_at(s[C], i)`:

        ```text
        B: float32[64, 32]                  ->    for i in range(64):
        for i in range(64):                           B: float32[1, 32]
            for j in range(32):                       for j in range(32):
                B[i, j] = A[i, j] * 2.0                   B[0, j] = A[i, j] * 2.0
        for i in range(64):                           for j in range(32):
            for j in range(32):                           C[i, j] = B[0, j] + 1.0
                C[i, j] = B[i, j] + 1.0
        ```

        Args:
            parent: The consumer's stage.
            scope: The attach point, one of `parent`'s loops. Every reader must be inside it.
        """
        self._check_movable("compute_at")
        if not isinstance(parent, Stage) or parent is self:
            raise self.error("compute_at", scope, f"it takes another stage, s[T], not {parent!r}")
        parent.position(scope, f"compute {self.op.name!r} at")
        self.attached_at, self.is_inlined = (parent, scope), False

    def compute_inline(self) -> None:
        """Stores nothing, and computes each element wherever a consumer reads it.

        A reduction or an argument can't be inlined.

        ```text
        for i in range(64):        ->    for i in range(64):
            B[i] = A[i] * 2.0                C[i] = A[i] * 2.0 + 1.0
        for i in range(64):
            C[i] = B[i] + 1.0
        ```
        """
        if self._check_movable("inline").definition.reducer:
            raise self.error("inline", None, "it is a reduction")
        self.attached_at, self.is_inlined = None, True

    def compute_root(self) -> None:
        """Computes the whole tensor before its consumers, which is the default.

        This undoes `compute_at` or `compute_inline`:

        ```text
        for i in range(64):              ->    for i in range(64):
            C[i] = A[i] * 2.0 + 1.0                B[i] = A[i] * 2.0
                                               for i in range(64):
                                                   C[i] = B[i] + 1.0
        ```
        """
        self.attached_at, self.is_inlined, self.own_region = None, False, ()

    def set_scope(self, scope: str) -> None:
        """Chooses the kind of GPU memory that holds the tensor.

        On a CPU, size alone decides between the stack and the heap.

        ```text
        B: float32[1, 32]  # global    ->    B: float32[1, 32]  # local
        ```

        Args:
            scope: `"global"`, `"shared"`, `"local"`, or one of `te.mma`'s fragment scopes.
        """
        self.scope = self.known_scope(scope, "set the scope of")

    def prefetch(self, tensor: Tensor, axis: IterVar, offset: int) -> None:
        """Prefetches, in each iteration of a CPU loop, what a later iteration will read.

        With `s[B].prefetch(A, i, 2)`:

        ```text
        for i in range(64):                ->    for i in range(64):
            for j in range(32):                      for line1 in unrolled(2):
                B[i, j] = A[i, j] * 2.0                  prefetch(A[i + 2, line1 * 16])
                                                     for j in range(32):
                                                         B[i, j] = A[i, j] * 2.0
        ```

        Args:
            tensor: The tensor to prefetch.
            axis: The loop.
            offset: How many iterations ahead to fetch.
        """
        self.position(axis, "prefetch at")
        if not isinstance(tensor, Tensor) or not isinstance(offset, numbers.Integral):
            raise self.error("prefetch at", axis, "it takes a tensor, an axis and a whole number")
        self.prefetches.append(PrefetchRequest(tensor, axis, int(offset)))

    def pragma(self, axis: IterVar, pragma_type: str, pragma_value: object = None) -> None:
        """Applies one of TVM's loop pragmas.

        `"auto_unroll_max_step"` unrolls the inner loops, from the axis inward, that take at most
        that many steps together. With `s[B].pragma(i, "auto_unroll_max_step", 16)`:

        ```text
        for i in range(64):        ->    for i in range(64):
            for j in range(4):               for j in unrolled(4):
        ```

        Args:
            axis: The loop.
            pragma_type: `"auto_unroll_max_step"`, `"unroll"` or `"vectorize"`. TVM's
                `"unroll_explicit"` and its `"parallel_..."` pragmas are accepted and ignored.
            pragma_value: The number of steps, for `"auto_unroll_max_step"`.
        """
        self.position(axis, "put a pragma on")
        if pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(axis)
        elif pragma_type == "auto_unroll_max_step" and isinstance(pragma_value, numbers.Integral):
            self.unroll_steps[axis.index] = int(pragma_value)
        elif pragma_type not in _IGNORED_PRAGMAS:
            reason = f"{pragma_type!r} = {pragma_value!r} is unknown; try auto_unroll_max_step = 16"
            raise self.error("put a pragma on", axis, reason)
