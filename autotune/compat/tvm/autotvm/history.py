"""`apply_history_best`."""

from collections.abc import Hashable, Iterator
from typing import Any

from .record import Pair, beats, read_pairs
from .targets import labels
from .task.arguments import Workload, serialize_args
from .task.dispatcher import DispatchContext
from .task.space import ConfigEntity, ConfigSpace


class ApplyHistoryBest(DispatchContext):
    """Gives each workload its best record: of the target's model, or else of one of its keys."""

    def __init__(self, records: Any) -> None:
        """`records` is a log, pairs of input and result, a list of either, or None."""
        super().__init__()
        self._best: dict[Hashable, Pair] = {}
        self._chosen: dict[Hashable, ConfigSpace] = {}
        self.load(records)

    def load(self, records: Any) -> None:
        for pair in read_pairs(records):
            if pair[1].error_no == 0:
                for key in _keys(pair[0].target, pair[0].task.workload):
                    if key not in self._best or beats(pair[1], self._best[key][1]):
                        self._best[key] = pair

    def best_pairs(self) -> list[Pair]:
        return list({id(pair): pair for pair in self._best.values()}.values())

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        self._chosen |= dict.fromkeys(_keys(target, serialize_args(workload)), cfg)

    def _query_inside(self, target: Any, workload: Workload) -> ConfigSpace | None:
        for key in _keys(target, workload):
            if key in self._chosen:
                return self._chosen[key]
            if key in self._best:
                logged, result = self._best[key]
                config = ConfigEntity.from_json_dict(logged.config.to_json_dict())
                config.cost = result.mean_cost
                return config
        return None


def _keys(target: Any, workload: Workload) -> Iterator[Hashable]:
    return ((label, workload) for label in labels(target))
