"""A matrix product and a causal attention, as scripts on tensor cores."""

import math

import numpy as np

from tensorc import script as T

WARPS = 4


@T.macro
def fetch(tile, matrix, top, left, thread):
    """Has a block's threads copy a tile of a matrix in 16-byte pieces, with zeros outside it."""
    (height, width), (rows, columns) = tile.shape, matrix.shape
    lanes = 16 if tile.dtype == "int8" else 8
    for turn in T.unroll(height * width // (lanes * 32 * WARPS)):
        for lane in T.vectorized(lanes):
            at = (turn * 32 * WARPS + thread) * lanes + lane
            i, j = top + at // width, left + at % width
            tile[at // width, at % width] = matrix[i, j] if i < rows and j < columns else 0


def gemm(dtype="float16", stages=3, depth=32, transposed=True, wgmma=False):
    """Returns `C = A @ B` in blocks of 64×64. Unless it is `transposed`, B is given as `[N, K]`."""
    wide = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def product(a: T.handle, b: T.handle, c: T.handle):
        M, N, K = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (M, K), dtype)
        B = T.match_buffer(b, (K, N) if transposed else (N, K), dtype)
        C = T.match_buffer(c, (M, N), wide)
        top = T.launch_thread("blockIdx.y", T.ceildiv(M, 64)) * 64
        left = T.launch_thread("blockIdx.x", T.ceildiv(N, 64)) * 64
        warp = T.launch_thread("threadIdx.y", WARPS)
        lane = T.launch_thread("threadIdx.x", 32)
        sums = T.alloc_buffer((16, 64), wide, "mma.accumulator")
        for i, j in T.mma.elements(sums):
            sums[i, j] = 0
        for k in T.pipelined(0, K, depth, stages=stages):
            As = T.alloc_buffer((64, depth), dtype, "shared", swizzle=True)
            Bs = T.alloc_buffer(
                (depth, 64) if transposed else (64, depth), dtype, "shared", swizzle=True
            )
            fetch(As, A, top, k, warp * 32 + lane)
            fetch(Bs, B, *((k, left) if transposed else (left, k)), warp * 32 + lane)
            if wgmma:
                T.mma.multiply_shared(sums, As, Bs, transposed_b=transposed)
            else:
                x = T.alloc_buffer((16, depth), dtype, "mma.a")
                y = T.alloc_buffer((64, depth), dtype, "mma.b")
                T.mma.load(x, As[warp * 16 : warp * 16 + 16, :])
                T.mma.load(y, Bs, transposed=transposed)
                T.mma.multiply(sums, x, y)
        for i, j in T.mma.elements(sums):
            if top + warp * 16 + i < M and left + j < N:
                C[top + warp * 16 + i, left + j] = sums[i, j]

    return product


def attention(dtype="float16", D=64, stages=2):
    """Returns a causal attention with an online softmax, which also gives each log-sum-exp."""
    scale = 1 / math.sqrt(D)

    @T.prim_func
    def attend(q: T.handle, k: T.handle, v: T.handle, o: T.handle, logs: T.handle):
        H, L = T.int32(), T.int32()
        Queries, Keys = T.match_buffer(q, (H, L, D), dtype), T.match_buffer(k, (H, L, D), dtype)
        Values, Out = T.match_buffer(v, (H, L, D), dtype), T.match_buffer(o, (H, L, D), dtype)
        Logs = T.match_buffer(logs, (H, L))
        head = T.launch_thread("blockIdx.y", H)
        block = T.launch_thread("blockIdx.x", T.ceildiv(L, 64))
        warp = T.launch_thread("threadIdx.y", WARPS)
        thread = warp * 32 + T.launch_thread("threadIdx.x", 32)
        top = block * 64 + warp * 16

        Qs = T.alloc_buffer((64, D), dtype, "shared", swizzle=True)
        fetch(Qs, T.match_buffer(Queries[head, :, :], (L, D)), block * 64, 0, thread)
        Q = T.alloc_buffer((16, D), dtype, "mma.a")
        T.mma.load(Q, Qs[warp * 16 : warp * 16 + 16, :])

        sums = T.alloc_buffer((16, D), "float32", "mma.accumulator")
        peak = T.alloc_buffer((16,), "float32", "mma.accumulator")
        total = T.alloc_buffer((16,), "float32", "mma.accumulator")
        for i, j in T.mma.elements(sums):
            sums[i, j] = 0
        for i in T.mma.elements(peak):
            peak[i], total[i] = -math.inf, 0

        for first in T.pipelined(0, block * 64 + 64, 32, stages=stages):
            Ks = T.alloc_buffer((32, D), dtype, "shared", swizzle=True)
            Vs = T.alloc_buffer((32, D), dtype, "shared", swizzle=True)
            fetch(Ks, T.match_buffer(Keys[head, :, :], (L, D)), first, 0, thread)
            fetch(Vs, T.match_buffer(Values[head, :, :], (L, D)), first, 0, thread)
            if first <= top:  # or else all these keys come after the warp's queries
                S = T.alloc_buffer((16, 32), "float32", "mma.accumulator")
                K = T.alloc_buffer((32, D), dtype, "mma.b")
                for i, j in T.mma.elements(S):
                    S[i, j] = 0
                T.mma.load(K, Ks)
                T.mma.multiply(S, Q, K)
                for i, j in T.mma.elements(S):
                    S[i, j] = S[i, j] * scale if first + j <= top + i else -math.inf

                fade = T.alloc_buffer((16,), "float32", "mma.accumulator")
                for i in T.mma.elements(peak):
                    highest = T.max(peak[i], T.mma.row_max(S[i, :]))
                    fade[i], peak[i] = T.exp(peak[i] - highest), highest
                P = T.alloc_buffer((16, 32), dtype, "mma.a")
                for i, j in T.mma.elements(S):
                    S[i, j] = T.exp(S[i, j] - peak[i])
                    P[i, j] = S[i, j]
                for i in T.mma.elements(total):
                    total[i] = total[i] * fade[i] + T.mma.row_sum(S[i, :])

                for i, j in T.mma.elements(sums):
                    sums[i, j] *= fade[i]
                V = T.alloc_buffer((D, 32), dtype, "mma.b")
                T.mma.load(V, Vs, transposed=True)
                T.mma.multiply(sums, P, V)

        for i, j in T.mma.elements(sums):
            if top + i < L:
                Out[head, top + i, j] = sums[i, j] / total[i]
        for i in T.mma.elements(total):
            if top + i < L:
                Logs[head, top + i] = peak[i] + T.log(total[i])

    return attend


def attention_reference(q, k, v):
    q, k, v = (one.astype(np.float64) for one in (q, k, v))
    scores = q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1])
    weights = np.tril(np.exp(scores))
    totals = weights.sum(axis=-1)
    return weights @ v / totals[..., None], np.log(totals)
