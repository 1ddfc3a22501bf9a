"""Parameters are compiled in as constants, and each call checks that they haven't changed.

Dynamo runs one graph for all instances of a module, so there is a compilation for each set of
parameters. One that can't be watched, or that keeps changing, is an ordinary input instead.
"""

import logging
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import RLock

import torch

from autotune.graph.folding import Array
from autotune.support.text import counted

from . import watching
from .calls import TensorCall
from .memory import Tensors, address_to_read, layout_guard, selector, storage_address
from .sharing import Census, UnwatchableError
from .watching import Watch, is_marked

# How often each may happen before the parameters that it happens to become inputs.
MAX_CHANGES = 1
MAX_REPLACEMENTS = 3
MAX_DIGESTS = 8  # after which the contents were the same
# After this many times more, all the others do too, since each time costs a compilation.
MAX_DEMOTIONS = 3
CALLS_TO_FORGIVE = 1000  # one time
MAX_INSTANCES = 256

# It takes a call's arguments, and the values of those that are constants, by position.
Compile = Callable[[Tensors, Mapping[int, Array]], TensorCall]
_Key = tuple[int, ...]  # the parameters' addresses

_log = logging.getLogger("autotune.torch")


class _Allowance:
    """An _Allowance says whether something that is slow to recover from happens too often."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used, self._calls = limit, 0, 0

    def excess(self, calls: int) -> int:
        """Counts one more time, given the calls so far. Returns how far over the limit that is."""
        self._used = max(self._used - (calls - self._calls) // CALLS_TO_FORGIVE, 0) + 1
        self._calls = calls
        return self._used - self._limit


@dataclass
class _History:
    """A _History is what has been learned of one set of parameters, over its compilations."""

    reasons: dict[int, str] = field(default_factory=dict)  # why each that is an input is one
    changes: _Allowance = field(default_factory=partial(_Allowance, MAX_CHANGES))
    digests: _Allowance = field(default_factory=partial(_Allowance, MAX_DIGESTS))


class _Instance:
    """An _Instance is a compilation for one set of parameters, with the means to check them."""

    def __init__(self, call: TensorCall, watches: Mapping[int, Watch], history: _History) -> None:
        self.call, self.watches, self.history = call, watches, history
        self.storages: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self.starts: dict[int, int] = {}  # of the storages
        self.select = selector(list(watches))
        self._select_marked = selector([at for at, watch in watches.items() if watch.mark])
        self._windows = [watch.window for watch in watches.values()]
        self._contents = b"".join(watch.contents for watch in watches.values())
        self.fits: Callable[..., bool] = lambda *tensors: False
        self.marks_set = -1

    def is_current(self, arguments: Tensors) -> bool:
        """Says whether parameters at the same addresses are surely unchanged."""
        return (
            self.fits(*self.select(arguments))
            and b"".join(self._windows) == self._contents
            and all(map(is_marked, self._select_marked(arguments)))
            and self.marks_set == watching.marks_set  # last, as another thread may be marking
        )


class Specializer:
    """A Specializer runs a graph that is compiled for the values that its parameters have now.

    It keeps no parameter alive, and drops a compilation when any of its constants' storages dies.

    Args:
        positions: Which of a call's arguments are parameters or buffers.
        compile: Compiles the graph.
    """

    def __init__(self, positions: Iterable[int], compile: Compile) -> None:
        self._positions, self._compile = list(positions), compile
        self._select = selector(self._positions)
        self._instances: dict[_Key, _Instance] = {}
        self._without_constants: TensorCall | None = None
        self._reasons: dict[int, str] = {}  # for the parameters that are inputs in all instances
        self._replacements = _Allowance(MAX_REPLACEMENTS)
        # The storages of the instances that were dropped since the last was compiled.
        self._dropped: list[Mapping[int, weakref.ref[torch.UntypedStorage]]] = []
        self._calls = 0
        self._lock = RLock()

    def run(self, arguments: Tensors) -> Sequence[torch.Tensor]:
        if not self._positions and self._without_constants:
            return self._without_constants.run(arguments)
        self._calls += 1
        instance = self._instances.get(tuple(map(address_to_read, self._select(arguments))))
        if instance is not None and instance.is_current(arguments):
            return instance.call.run(arguments)
        with self._lock:
            call = self._find(arguments)
        return call.run(arguments)

    @property
    def latest(self) -> TensorCall | None:
        """The newest compilation whose parameters are still alive, if any."""
        instances = list(self._instances.values())
        return instances[-1].call if instances else self._without_constants

    def replace(self, call: TensorCall) -> None:
        """Runs this in place of the compilation that has the same plan."""
        with self._lock:
            plan = call.compiled.plan
            for instance in list(self._instances.values()):
                if instance.call.compiled.plan is plan:
                    instance.call = call
            if self._without_constants and self._without_constants.compiled.plan is plan:
                self._without_constants = call

    @property
    def reasons(self) -> dict[int, str]:
        """Why each parameter that is an input in some compilation is one, by position."""
        histories = [one.history for one in list(self._instances.values())]
        return {at: why for one in histories for at, why in one.reasons.items()} | self._reasons

    def _key(self, arguments: Tensors) -> _Key:
        return tuple(map(address_to_read, self._select(arguments)))

    def _find(self, arguments: Tensors) -> TensorCall:
        if self._key(arguments) not in self._instances:
            self._note_replacements(arguments)
        if (instance := self._instances.get(self._key(arguments))) is None:
            return self._add(arguments, _History())
        if self._revalidate(instance, arguments):
            return instance.call
        self._instances.pop(self._key(arguments), None)
        return self._add(arguments, instance.history)

    def _revalidate(self, instance: _Instance, arguments: Tensors) -> bool:
        """Says whether an instance can still be used, and notes what must be inputs if not."""
        history, watches, marks_set = instance.history, instance.watches, watching.marks_set
        instance.marks_set = -1  # Other threads must not trust the marks that this renews.
        before = {at: watch.mark for at, watch in watches.items()}
        census = Census()
        if changed := [at for at, one in watches.items() if one.has_changed(arguments[at], census)]:
            excess = history.changes.excess(self._calls)
            history.reasons |= _demoted(changed, watches, excess, "keeps changing")
            return False
        if digested := [at for at, watch in watches.items() if watch.mark is not before[at]]:
            excess = history.digests.excess(self._calls)
            history.reasons |= _demoted(digested, watches, excess, "keeps being opened for writing")
            if excess > 0:
                return False
        instance.fits, instance.marks_set = layout_guard(instance.select(arguments)), marks_set
        return True

    def _note_replacements(self, arguments: Tensors) -> None:
        """Makes inputs of the parameters that keep getting new memory."""
        replaced = set()
        for key, instance in list(self._instances.items()):
            for at, storage in instance.storages.items():
                is_same = storage() is arguments[at].untyped_storage()
                if is_same and storage_address(arguments[at]) != instance.starts[at]:
                    replaced.add(at)  # as by `share_memory_`
                    self.forget(key)
        dropped, self._dropped = self._dropped, []
        replaced |= {at for one in dropped for at, storage in one.items() if storage() is None}
        excess = self._replacements.excess(self._calls) if replaced else 0
        demoted = _demoted(replaced, self._positions, excess, "keeps being replaced")
        if len(self._instances) >= MAX_INSTANCES:
            demoted = dict.fromkeys(self._positions, "too many modules share the graph")
        if demoted:
            self._reasons |= demoted
            self._instances.clear()
            self._positions = [at for at in self._positions if at not in demoted]
            self._select = selector(self._positions)

    def _add(self, arguments: Tensors, history: _History) -> TensorCall:
        watches, census = {}, Census()
        for at in self._positions:
            try:
                if at not in history.reasons:
                    watches[at] = Watch(arguments[at], census)
            except UnwatchableError as error:
                history.reasons[at] = str(error)
        for why, count in Counter((history.reasons | self._reasons).values()).items():
            _log.info("%s", describe_unpacked(why, count))
        instance = _Instance(self._compiled(arguments, watches), watches, history)
        key = self._key(arguments)  # Only now, since a watch may move its tensor.
        drop = partial(_drop, weakref.ref(self), key)
        for at in self._positions:
            instance.storages[at] = weakref.ref(arguments[at].untyped_storage(), drop)
            instance.starts[at] = storage_address(arguments[at])
        self._instances[key] = instance
        return instance.call

    def _compiled(self, arguments: Tensors, watches: Mapping[int, Watch]) -> TensorCall:
        if watches:
            return self._compile(arguments, {at: watch.value for at, watch in watches.items()})
        self._without_constants = self._without_constants or self._compile(arguments, {})
        return self._without_constants

    def forget(self, key: _Key) -> None:
        # It takes no lock, as a collection may call it anywhere.
        if instance := self._instances.pop(key, None):
            self._dropped.append(instance.storages)


def describe_unpacked(reason: str, count: int) -> str:
    return f"not packed, since {reason}: {counted(count, 'parameter')}"


def _drop(reference: weakref.ref[Specializer], key: _Key, _: object) -> None:
    if specializer := reference():
        specializer.forget(key)


def _demoted(
    culprits: Iterable[int], others: Iterable[int], excess: int, habit: str
) -> dict[int, str]:
    """Returns the parameters that become inputs, with the reason for each."""
    if excess <= 0:
        return {}
    demoted = dict.fromkeys(others if excess > MAX_DEMOTIONS else (), f"some parameter {habit}")
    return demoted | dict.fromkeys(culprits, f"it {habit}")
