"""AutoTVM's log entries convert to our records and back, and neither way loses anything."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from autotune.tuner.stored import belongs_to
from registry.operator import Operator
from registry.params import plain
from registry.space import (
    AnnotateEntity,
    Config,
    ConfigMismatch,
    ConfigSpace,
    ReorderEntity,
    SplitEntity,
)
from registry.store import Record, RecordError, Status, Trial, Workload
from registry.variant import NO_THREADS
from tensorc import Target
from tensorc.target import GPU_KINDS

from .autotvm_log import FAILED_COSTS, Entry, Knob, encode

NAMESPACE = "autotvm"  # of imported workloads, and the key in their trials' `extra`
OUR_KEY = "op_autotune"  # in an exported line, it holds the whole record
NO_INDEX = -1

_UNKNOWN_ERROR = 8
_STATUSES = {
    0: Status.OK,
    1: Status.INVALID_CONFIG,
    2: Status.BUILD_ERROR,  # on the host
    3: Status.BUILD_ERROR,  # on the device
    4: Status.RUN_ERROR,
    5: Status.WRONG_ANSWER,
    6: Status.BUILD_TIMEOUT,
    7: Status.RUN_TIMEOUT,
}
_ERROR_NUMBERS = {status: number for number, status in reversed(_STATUSES.items())}
_KINDS = {SplitEntity: "sp", ReorderEntity: "re", AnnotateEntity: "an"}
# The fields of an entry that a trial has no place for.
_KEPT = ("index", "costs", "error_number", "total_seconds", "timestamp", "tvm_version", "extra")
# A knob's kind can be read without the device.
_OFFLINE_TARGETS = {"cuda": "cuda -arch=sm_90"}


def to_record(entry: Entry) -> Record:
    if OUR_KEY in entry.extra:
        return Record.from_dict(entry.extra[OUR_KEY])
    kind = entry.target.split()[0]
    workload = Workload(
        NAMESPACE,
        entry.task,
        params={"args": entry.args} | ({"kwargs": entry.kwargs} if entry.kwargs else {}),
        sizes={},
        target="cpu" if kind == "llvm" else kind,
        device=entry.target,
        threads=NO_THREADS,
    )
    works = entry.error_number == 0
    kept = {name: getattr(entry, name) for name in _KEPT}
    content = json.dumps(vars(entry), sort_keys=True)
    trial = Trial(
        template=str(entry.extra.get("template_key") or entry.task),
        compute_hash="",
        config={knob.name: knob.value for knob in entry.entities},
        status=_STATUSES.get(entry.error_number) or Status("unknown error"),
        seconds=sum(entry.costs) / len(entry.costs) if works else None,
        error=None if works else f"AutoTVM's error number {entry.error_number}",
        code_hash=entry.code_hash,
        uid=hashlib.sha256(content.encode()).hexdigest()[:32],
        created=max(0.0, entry.timestamp),  # TVM's graph tuner writes -1
        extra={NAMESPACE: kept | {"kinds": [[knob.name, knob.kind] for knob in entry.entities]}},
    )
    return Record(workload, trial)


def to_entry(record: Record, space: ConfigSpace | None = None) -> Entry:
    """Returns a record's log entry. Its index and knob kinds need the template's `space`."""
    if record.workload.namespace == NAMESPACE:
        # One that was edited since, or that only shares the name, is written as ours are.
        with suppress(LookupError, TypeError, ArithmeticError, ValueError, RecordError):
            if to_record(entry := _as_imported(record)) == record:
                return entry
    return _from_ours(record, space)


def _as_imported(record: Record) -> Entry:
    workload, trial = record.workload, record.trial
    kept = dict(trial.extra[NAMESPACE])
    kept["costs"] = tuple(kept["costs"])
    return Entry(
        target=workload.device,
        task=workload.op,
        args=workload.params["args"],
        kwargs=workload.params.get("kwargs", {}),
        entities=tuple(Knob(name, kind, trial.config[name]) for name, kind in kept["kinds"]),
        code_hash=trial.code_hash,
        **{name: kept[name] for name in _KEPT},
    )


def _from_ours(record: Record, space: ConfigSpace | None) -> Entry:
    workload, trial = record.workload, record.trial
    index, kinds = NO_INDEX, {}
    if space is not None:
        example = space.get(0)
        kinds = {name: _KINDS.get(type(example[name]), "ot") for name in example.to_dict()}
        with suppress(ConfigMismatch):  # a default may lie outside the space
            index = space.index_of(trial.config)
    error_number = _ERROR_NUMBERS.get(trial.status, _UNKNOWN_ERROR)
    if error_number == 0 and trial.seconds is None:
        error_number = _UNKNOWN_ERROR
    model = re.sub(r"[^\w.-]+", "_", workload.device)
    return Entry(
        target=f"{'llvm' if workload.target == 'cpu' else workload.target} -model={model}",
        task=workload.op,
        args=[*workload.sizes.values(), *workload.params.values()],
        kwargs={},
        index=index,
        entities=tuple(
            Knob(name, kinds.get(name, "ot") if isinstance(value, list) else "ot", value)
            for name, value in trial.config.items()
        ),
        costs=FAILED_COSTS if error_number else (trial.seconds or 0.0,),
        error_number=error_number,
        total_seconds=trial.seconds or 0.0,
        timestamp=trial.created,
        code_hash=trial.code_hash,
        extra={OUR_KEY: record.to_dict()},
    )


def autotvm_lines(records: Iterable[Record], operators: Sequence[Operator]) -> Iterator[str]:
    space = lru_cache(maxsize=64)(partial(_space, operators))  # records come workload by workload
    for record in records:
        yield encode(to_entry(record, space(record.workload, record.trial.template)))


def _space(operators: Sequence[Operator], workload: Workload, name: str) -> ConfigSpace | None:
    if workload.target not in ("cpu", *GPU_KINDS):
        return None
    templates = (one for op in operators if belongs_to(workload, op) for one in op.templates)
    for template in templates:
        if template.name == name and template.is_for(workload.target):
            with suppress(Exception):  # an edited template may refuse old sizes in any way
                target = Target(_OFFLINE_TARGETS.get(workload.target, workload.target))
                params = {axis: plain(axis, value) for axis, value in workload.axes.items()}
                config = Config(sizes=workload.sizes, collecting=True)
                return template.run(params, target, config).config.space
    return None
