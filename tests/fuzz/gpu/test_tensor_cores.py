"""A slice of the tensor-core programs is right, and faults that are planted in them are found."""

import pytest

from fuzz.tensor_cores import check as tensor_cores
from tensorc import ir
from tensorc.lowering.synchronize import barriers, mbarriers

from support.run_schedules import check_seeds

ROUND = len(tensor_cores.KINDS)  # so many seeds in a row have every kind


@pytest.mark.parametrize(
    "seeds", [range(ROUND), pytest.param(range(ROUND, 6 * ROUND), marks=pytest.mark.slow)]
)
def test_random_tensor_core_programs(emulator, seeds):
    check_seeds(seeds, emulator, least_accepted=1, part=tensor_cores)


def rows_of_fragments_are_swapped(patch):
    position = ir.Fragments.position

    def swapped(layout, indices, shape):
        *outer, row, column = indices
        return position(layout, (*outer, row + 8 - row % 16 // 8 * 16, column), shape)

    patch.setattr(ir.Fragments, "position", swapped)


def panels_are_not_swizzled(patch):
    def plain(layout, indices, shape):
        *outer, row, column = indices
        return (*outer, column // layout.width, row, column % layout.width)

    patch.setattr(ir.Panels, "position", plain)


def no_barriers_are_inserted(patch):
    patch.setattr(barriers, "_conflict", lambda *_: False)


def slots_are_never_released(patch):
    patch.setattr(mbarriers.Ring, "_release", lambda _: ir.NOTHING)


@pytest.mark.parametrize(
    ("plant", "kind", "message"),
    [
        # The interpreter, which runs first, knows no layouts.
        (rows_of_fragments_are_swapped, "mma script", "the kernel gives"),
        (panels_are_not_swizzled, "wgmma GEMM", "the kernel gives"),
        (no_barriers_are_inserted, "mma primitives", "race for"),
        (slots_are_never_released, "tma GEMM", "deadlocked"),
    ],
)
def test_a_planted_fault_is_found(emulator, monkeypatch, plant, kind, message):
    plant(monkeypatch)
    seeds = range(tensor_cores.KINDS.index(kind), 10 * ROUND, ROUND)
    outcomes = (tensor_cores.judge(tensor_cores.generate(seed)) for seed in seeds)
    found = next(one for one in outcomes if one.verdict != "right")
    assert found.verdict == "wrong" and message in found.detail


def test_a_case_prints_as_a_script_that_checks_it(monkeypatch):
    scripted = []
    monkeypatch.setattr(tensor_cores, "check", scripted.append)
    for case in map(tensor_cores.generate, range(ROUND)):
        exec(str(case), {})
        assert str(scripted[-1]) == str(case)
        assert scripted[-1].define(case.calls[0])["args"]
