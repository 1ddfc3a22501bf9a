"""A search on a GPU leaves out the configs that are like those that hung or faulted.

Each such trial costs seconds and a new worker, and its cause is usually shared: a whole template
may not work on a device, or one value of a knob.
"""

from collections import Counter
from collections.abc import Iterable

from autotune.search import Point, SearchSpace
from registry.params import params_key
from registry.store import Status

from .history import Entry

STRIKES = 2

# An algorithm alone, or with a knob and its value, or with a knob and a word of its value.
_Trait = tuple[int | str, ...]


class Suspects:
    """Suspects are the templates and knob values that failed twice in this run, and never worked.

    There are none until something works, so a search that has found nothing yet is never narrowed.
    """

    def __init__(self, space: SearchSpace, earlier: Iterable[Entry]) -> None:
        self._space = space
        self._strikes: Counter[_Trait] = Counter()
        self._worked: set[_Trait] = set()
        self._suspected: set[_Trait] = set()
        for entry in earlier:
            if entry.trial.status == Status.OK:
                self.note(entry)

    def __bool__(self) -> bool:
        return bool(self._suspected)

    def note(self, entry: Entry) -> None:
        if entry.point is None:
            return
        if entry.trial.status == Status.OK:
            self._worked |= self._traits(entry.point)
        elif entry.trial.status in (Status.RUN_TIMEOUT, Status.RUN_ERROR):
            self._strikes.update(self._traits(entry.point))
        if self._worked:
            struck = {trait for trait, count in self._strikes.items() if count >= STRIKES}
            self._suspected = struck - self._worked

    def cover(self, point: Point) -> bool:
        """Returns whether a config has a suspected template or value."""
        return bool(self._suspected and self._suspected & self._traits(point))

    def _traits(self, point: Point) -> set[_Trait]:
        traits: set[_Trait] = {(point.algorithm,)}
        for knob, value in self._space.get(point).to_dict().items():
            # A generated GEMM's block names its instruction, as in ["tma", 128, 256].
            words = [x for x in value if isinstance(x, str)] if isinstance(value, list) else []
            traits |= {(point.algorithm, knob, params_key(one)) for one in (value, *words)}
        return traits
