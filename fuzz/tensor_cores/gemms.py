"""These cases are our own three GEMMs, under random tilings."""

from tensorc import Target, schedules

from .case import Case
from .problems import Problem

HOPPER = Target("cuda -arch=sm_90").gpu
KINDS = ("mma GEMM", "wgmma GEMM", "tma GEMM")


def generate(rng, kind):
    problem = Problem(rng, kind)
    a, b = problem.operands()
    wide, is_summed = problem.wide, problem.batch == "summed batch"
    problem.lines.append("k, n = te.reduce_axis((0, K), 'k'), te.reduce_axis((0, L), 'n')")
    term = f"{a.at('i', 'k')}.astype({wide!r}) * {b.at('j', 'k')}.astype({wide!r})"
    problem.compute("P", "M, N", "i, j", f"te.sum({term}, axis={'[n, k]' if is_summed else 'k'})")
    reference = f"product({a.reference}, {b.reference})" + ".sum(0)" * is_summed
    if has_epilogue := rng.random() < 0.85:
        reference = problem.define_output(f"P[{problem.n}i, j]", reference, may_transpose=True)
    compute = problem.source("C" if has_epilogue else "P")

    names = Case(compute, is_symbolic=True).define(())
    s, family = names["s"], kind.split()[0]
    contraction = schedules.Contraction.of(s[names["P"]])
    stored = [s[names["args"][-1]]] if family == "tma" else []
    while not (tiling := _tiling(rng, family)).fits(contraction, HOPPER, *stored):
        pass
    schedule = (
        f"tiling = schedules.{tiling}\n"
        f"schedules.schedule_{family}_gemm(s, schedules.Contraction.of(s[P]), tiling"
        f"{', s[C]' * has_epilogue})"
    )
    problem.labels |= {"split-K"} if tiling.split_k > 1 else set()
    problem.labels |= {"packing"} if tiling.pack else set()
    depth = getattr(tiling, "block_k_bytes", 128) // problem.itemsize
    return problem.case(compute, schedule, reference, (*tiling.block, depth))


def _tiling(rng, family):
    def pair(*choices):
        return rng.choice(choices), rng.choice(choices)

    common = {
        "stages": rng.randint(2 if family == "tma" else 1, 5),
        "split_k": rng.choice([1, 1, 1, 1, 2, 3]),
        "pack": rng.choice([""] * 6 + ["a", "b", "ab"]),
    }
    if family == "mma":
        warps, tile = pair(1, 1, 2, 2, 3, 4), pair(16, 16, 32, 32, 48, 64)
        return schedules.MmaTiling(warps, tile, rng.choice([32, 64, 96, 128]), **common)
    block = pair(64, 64, 64, 128, 128, 192, 256)
    if family == "wgmma":
        return schedules.WgmmaTiling(block, **common)
    return schedules.TmaTiling(
        block,
        group=rng.choice([1, 2, 3, 8]),
        cluster=rng.choice([1, 1, 2, 2, 4]),
        tma_store=rng.random() < 0.5,
        multiprocessors=rng.choice([1, 2, 3, 4, 5, 132]),
        **common,
    )
