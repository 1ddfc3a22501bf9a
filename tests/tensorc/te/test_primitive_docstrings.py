"""The loops in each primitive's docstring are those that `tensorc.lower` prints."""

import inspect
import re

import pytest

import tensorc
from tensorc import te

# Each has the shape of the tensors, the schedule before the primitive, and the primitive's call.
# B is `A * 2`, and where a case mentions C, that is `B + 1`.
BIND = "s[B].bind(i, thread)"
CASES = {
    "split": ((64,), "", "s[B].split(i, factor=16)"),
    "tile": ((64, 32), "", "s[B].tile(i, j, 8, 16)"),
    "fuse": ((64, 32), "", "s[B].fuse(i, j)"),
    "reorder": ((64, 32), "", "s[B].reorder(j, i)"),
    "unroll": ((8,), "", "s[B].unroll(i)"),
    "vectorize": ((8,), "", "s[B].vectorize(i)"),
    "parallel": ((8,), "", "s[B].parallel(i)"),
    "bind": ((64,), "", BIND),
    "bind_cluster": ((2,), "", "s[B].bind_cluster(i)"),
    "set_store_predicate": ((64,), BIND, "s[B].set_store_predicate(thread.var.equal(0))"),
    "tensorize": ((64, 2), "", "s[B].tensorize(j, doubling())"),
    "compute_at": ((64, 32), "", "s[B].compute_at(s[C], C.op.axis[0])"),
    "compute_inline": ((64,), "s[C]", "s[B].compute_inline()"),
    "compute_root": ((64,), "s[C]; s[B].compute_inline()", "s[B].compute_root()"),
    "set_scope": ((64, 32), "s[B].compute_at(s[C], C.op.axis[0])", "s[B].set_scope('local')"),
    "prefetch": ((64, 32), "", "s[B].prefetch(A, i, 2)"),
    "pragma": ((64, 4), "", "s[B].pragma(i, 'auto_unroll_max_step', 16)"),
    "cache_read": ((64,), "", "s.cache_read(A, 'local', [B])"),
    "cache_write": ((64,), "", "s.cache_write(B, 'local')"),
}
# These leave out barriers or initialization, or show a layout.
ABRIDGED = ["double_buffer", "rfactor", "storage_align", "swizzle", "tma_load", "tma_store"]


def doubling():
    a = te.placeholder((2,))
    b = te.compute((2,), lambda i: a[i] * 2)
    return te.decl_tensor_intrin(
        b.op, lambda ins, outs: [outs[0].store(j, ins[0][j] + ins[0][j]) for j in range(2)]
    )


def before_and_after(primitive):
    method = getattr(te.Stage, primitive, None) or getattr(te.Schedule, primitive)
    lines = re.search(r"```text\n(.*?)\n```", inspect.getdoc(method), re.DOTALL)[1].splitlines()
    arrow = lines[0].index(" -> ")
    return [line[:arrow] for line in lines], [line[arrow + 4 :] for line in lines]


def assert_shows(documented, function):
    printed = iter(re.sub(r"_\d\b", "", str(function)).splitlines())
    for line in filter(None, map(str.strip, documented)):
        pattern = re.escape(line).replace(re.escape("..."), ".*")
        assert any(re.match(pattern, one.strip()) for one in printed), f"{line}\n\n{function}"


@pytest.mark.parametrize("primitive", CASES)
def test_the_documented_loops_are_the_lowered_ones(primitive):
    shape, setup, call = CASES[primitive]

    def compute(element, name):
        if len(shape) == 1:
            return te.compute(shape, lambda i: element(i), name)
        return te.compute(shape, lambda i, j: element(i, j), name)

    A = te.placeholder(shape, name="A")
    B = compute(lambda *at: A[at] * 2, "B")
    C = compute(lambda *at: B[at] + 1, "C")
    output = C if "s[C]" in setup + call else B
    s = te.create_schedule(output.op)
    names = {"s": s, "A": A, "B": B, "C": C, "thread": te.thread_axis("threadIdx.x")}
    names |= {"doubling": doubling} | {axis.name: axis for axis in B.op.axis}
    for step, documented in zip((setup, call), before_and_after(primitive), strict=True):
        exec(step, names)
        target = "cuda -arch=sm_90" if s[B].bindings else "cpu"
        assert_shows(documented, tensorc.lower(s, [A, output], target))


@pytest.mark.parametrize("primitive", ABRIDGED)
def test_an_abridged_docstring_has_both_sides(primitive):
    before, after = before_and_after(primitive)
    assert before[0].strip() and after[0].strip()
