"""The suspects are what the configs that hung have in common, and no config that worked has."""

import pytest

from autotune.search import Point, SearchSpace
from autotune.tuner.history import Entry
from autotune.tuner.suspects import Suspects
from registry.space import ConfigSpace
from registry.store import Status, Trial

OK, HANGS, FAULTS = Status.OK, Status.RUN_TIMEOUT, Status.RUN_ERROR
BLOCKS = [("wgmma", 64), ("wgmma", 128), ("tma", 64), ("tma", 128), ("tma", 256)]
POINTS = [Point(algorithm, index) for algorithm in (0, 1) for index in range(len(BLOCKS))]


@pytest.mark.parametrize(
    ("trials", "left_out"),
    [
        ({0: OK, 5: HANGS, 6: FAULTS}, [5, 6, 7, 8, 9]),  # a whole template
        ({0: OK, 2: HANGS, 3: HANGS}, [2, 3, 4]),  # an instruction
        ({0: OK, 2: HANGS, 3: HANGS, 4: OK}, []),
        ({0: OK, 5: HANGS, 6: Status.WRONG_ANSWER}, []),  # which costs no more than a trial
        ({5: HANGS, 6: HANGS}, []),  # nothing works yet
    ],
)
def test_what_failed_twice_and_never_worked_is_left_out(trials, left_out):
    space = ConfigSpace()
    space.define_knob("block", BLOCKS)
    suspects = Suspects(SearchSpace([space, space]), [])
    for at, status in trials.items():
        suspects.note(Entry(Trial("any", "hash", status=status), POINTS[at], False))
    assert [at for at, point in enumerate(POINTS) if suspects.cover(point)] == left_out
