"""A misuse of fragments or of a pipelined loop is refused, at its line if the parser can tell."""

import runpy
import textwrap

import pytest

import tensorc
from tensorc import DefinitionError, ScheduleError

SCRIPT = """\
from tensorc import script as T

@T.prim_func
def f(A: T.Buffer((64, 64), "float16"), C: T.Buffer((64, 64)), I: T.Buffer((4,), "int32")):
    for bx in T.thread_binding(1, thread="blockIdx.x"):
        S = T.alloc_buffer((64, 64), "float16", "shared", swizzle=True)
        a = T.alloc_buffer((16, 32), "float16", "mma.a")
        b = T.alloc_buffer((32, 32), "float16", "mma.b")
        c = T.alloc_buffer((16, 32), "float32", "mma.accumulator")
        m = T.alloc_buffer((16,), "float32", "mma.accumulator")
        for w in T.thread_binding(4, thread="threadIdx.y"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                C[w, t] = 0
                T.mma.multiply(c, a, b)
{}
"""
FIRST_LINE = 15
LANES = 'for t in T.thread_binding({}, thread="threadIdx.x"):'
PIPELINE = 'for k in T.pipelined(4):| P = T.alloc_buffer((4, 32), "float16", "shared")|'
USE = "| C[w, 32 + t] = P[3 - w, t]"


def load(tmp_path, lines, depth=4):
    """Parses the script with these lines, which `|` parts, at a depth of its loops."""
    path = tmp_path / "mine.py"
    path.write_text(SCRIPT.format(textwrap.indent(lines.replace("|", "\n"), "    " * depth)))
    return runpy.run_path(str(path))["f"]


def check_refused(tmp_path, lines, message, line, depth=4):
    with pytest.raises(DefinitionError, match=f"mine.py, line {FIRST_LINE + line}: ") as caught:
        load(tmp_path, lines, depth)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('x = T.alloc_buffer((16, 8), scope="mma.accumulator")', "multiple of [16, 16]"),
        ('x = T.alloc_buffer((16, 16), "int8", "mma.a")', "multiple of [16, 32]"),
        ('x = T.alloc_buffer((16, 16), scope="mma.a")', "int8, not float32"),
        ('x = T.alloc_buffer((16, 32), scope="mma.rows")', "mma.b, mma.accumulator"),
        ('x = T.alloc_buffer((8, 8), scope="local", swizzle=True)', "is for a shared buffer"),
        ("T.mma.load(a, A[0:16, 0:32])", "in 'shared', not [16, 32] of 'A' in 'global'"),
        ("T.mma.load(c, S[0:16, 0:32])", "in 'mma.a' or 'mma.b', not 'c'"),
        ("T.mma.load(a, S[0:16, 0:32], transposed=True)", "[32, 16] once transposed"),
        ("T.mma.load(a, S[0:16, 4:36])", "start at a multiple of 8"),
        ("T.mma.load(a[:, 8:24], S[0:16, 0:16])", "start at a multiple of 16"),
        ("T.mma.load(a, S[56:72, 0:32])", "outside 'S'"),
        ("T.mma.load(a, S[t : t + 16, 0:32])", "can't depend on threadIdx.x"),
        ("T.mma.load(a, S[I[0] : I[0] + 16, 0:32])", "on data"),
        ('T.mma.load(b, T.decl_buffer((128, 32), "float16", S.data)[0:32, :])', "this view"),
        ('x = T.alloc_buffer((16, 32), "bfloat16", "mma.a")|T.mma.load(x, S[:16, :32])', "fill"),
        ('x = T.alloc_buffer((16, 32), "bfloat16", "mma.a")|T.mma.multiply(c, x, b)', "cores sum"),
        ("T.mma.multiply(c, b, a)", "a is a matrix in 'mma.a', not 'b'"),
        ("T.mma.multiply(c, a[:, 0:16], b)", "a must be [16, k], and b [32, k]"),
        ("T.mma.multiply(c, a, b[0:16, :])", "a must be [16, k], and b [32, k]"),
        ("T.mma.multiply_shared(c, S[0:16, 0:32], S[0:32, 0:32])", "a must be [64, k]"),
        (
            'x = T.alloc_buffer((32, 64), "float16", "shared")|T.mma.multiply_shared(c, S, x)',
            "needs 'x' to have swizzle=True",
        ),
        ("if t < 16:| T.mma.multiply(c, a, b[:, :])", "a whole warp must run this"),
        ("n = 0|for r in range(t): n += 1|if n:| T.mma.load(b, S[:32, :32])", "a whole warp"),
        ("for i in T.mma.elements(m):| if i < 3:|  m[i] = T.mma.row_max(c[i, :])", "a whole warp"),
        ("for i, j in T.grid(16, 32):| c[i, j] = 0", "another lane may hold this element of 'c'"),
        ("for i, j in T.mma.elements(c):| c[i, j] = c[j, i]", "another lane"),
        ("for i, j in T.mma.elements(c):| c[i, j] = m[j]", "another lane"),
        ("for i, j in T.mma.elements(S): pass", "takes a whole fragment"),
        ("for i in T.mma.elements(m):| m[i] = T.mma.row_max(c[:, i])", "an accumulator's row"),
        ("for i in T.mma.elements(m):| m[i] = T.mma.row_max(c[0, :])", "another lane"),
        ("for i in T.mma.elements(m):| m[i] = t", "four lanes share each element of 'm'"),
        ("for i, j in T.mma.elements(c):| m[i] = T.max(m[i], c[i, j])", "four lanes share"),
        ("for i, j in T.mma.elements(c):| m[i] += 1", "four lanes share"),
        ("for i, j in T.mma.elements(c):| C[w * 16 + i, 63] += c[i, j]", "four lanes share"),
        (
            "x = 0.0|for i, j in T.mma.elements(c): x += c[i, j]"
            "|for i in T.mma.elements(m):| m[i] = x",
            "four lanes share",
        ),
    ],
)
def test_a_mistake_with_fragments_names_its_line(tmp_path, lines, message):
    check_refused(tmp_path, lines, message, line=lines.count("|"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("T.mma.multiply(c, a, b)", "belongs inside a loop over the lanes of threadIdx.x"),
        ("C[0, 0] = c[0, 0]", "belongs inside a loop over the lanes of threadIdx.x"),
        (LANES.format(128) + "| T.mma.multiply(c, a, b)", "put further warps along threadIdx.y"),
        (LANES.format(32) + "| T.mma.multiply_shared(c, S, S[:32, :])", "4 warps along"),
    ],
)
def test_fragments_need_a_loop_over_a_warp(tmp_path, lines, message):
    check_refused(tmp_path, lines, message, line=lines.count("|"), depth=2)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("for k in T.pipelined(4, stages=0): pass", "stages must be a constant of 1 or more"),
        ("for k in T.pipelined(4):| S[w, t] = A[k, t]| C[w, t] = S[0, t]", "allocates shared"),
        (PIPELINE + " P[w, t] = 0| P[w, t] = A[k, t]" + USE, "filled by one assignment"),
        (PIPELINE + " P[w, t] = C[w, 32 + t]" + USE, "they read 'C', which the loop writes"),
        (PIPELINE + " x = I[k]| P[w, t] = A[x, t]" + USE + " + x", "'x' outlasts them"),
    ],
)
def test_a_loop_that_cannot_be_pipelined_names_its_line(tmp_path, lines, message):
    check_refused(tmp_path, lines, message, line=0)


@pytest.mark.parametrize(
    ("lines", "depth", "message"),
    [
        (
            'x = T.alloc_buffer((32, 36), "float16", "shared")|T.mma.load(b, x[:, :32])',
            4,
            "aligned",
        ),
        ("T.mma.multiply_shared(c, S, S[w * 8 : w * 8 + 32, :])", 4, "aren't one aligned tile"),
        (
            "T.mma.multiply_shared(c, S, S[:32, :])|T.mma.multiply_shared(c[:, :16], S, S[:16, :])",
            4,
            "differ in width",
        ),
        ("if w < 2: T.mma.multiply_shared(c, S, S[:32, :])", 4, "differs between them"),
        ("for i, j in T.mma.elements(c): C[i, 32 + j] = c[i, j]", 4, r"race on `C\[0, 32\]`"),
        ("if w < 2:| T.mma.load(a, S[0:16, 0:32])| S[w, t] = 1", 4, r"race on `S\[0, 0\]`"),
        ("if w < 2:| S[w, t] = 1| T.mma.load(a, S[0:16, 0:32])", 4, "needs a barrier"),
        (PIPELINE + " for r in range(2): P[w, t] = A[k + r, t]" + USE, 4, "each element once"),
        (PIPELINE.replace("(4)", "(w)") + " P[w, t] = A[k, t]" + USE, 4, "differs between them"),
        (
            LANES.format(32) + "| for i, j in T.mma.elements(c): C[i, 32 + j] = c[i, j]",
            2,
            "each threadIdx.y has its own 'c'",
        ),
    ],
)
def test_lowering_refuses_what_the_parser_cannot_see(tmp_path, lines, depth, message):
    with pytest.raises(ScheduleError, match=message):
        tensorc.lower(load(tmp_path, lines, depth), target="cuda -arch=sm_90")
