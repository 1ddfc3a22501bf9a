"""A Record is what is stored: a Workload, and one Trial of a config on it."""

from __future__ import annotations

import hashlib
import json
import math
import numbers
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar

from .aliases import current_names, first_names
from .errors import RecordError

FORMAT = 1
LARGEST_SIZE = 2**48  # no address space holds more, and a call may factorise any stored size
_LONGEST_NAME, _LONGEST_DEVICE = 300, 2000  # bytes; PostgreSQL limits the size of an index entry
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_RANGE_KEY = re.compile(r"range\((.*)\)", re.DOTALL)  # which no axis can be called
_Part = TypeVar("_Part", "Workload", "Trial")
_set = object.__setattr__  # of a frozen dataclass's field


def new_id() -> str:
    """Returns an id for a trial, a run or a final round that no other machine will choose."""
    return os.urandom(16).hex()


class Status(StrEnum):
    """A Status says how a trial ended."""

    OK = "ok"
    INVALID_CONFIG = "invalid config"
    BUILD_ERROR = "build error"
    BUILD_TIMEOUT = "build timeout"
    RUN_ERROR = "run error"
    RUN_TIMEOUT = "run timeout"
    WRONG_ANSWER = "wrong answer"

    @classmethod
    def _missing_(cls, value: object) -> Status | None:
        # A later version's status keeps its text, so that it survives an export or a merge.
        if not isinstance(value, str):
            return None
        status = str.__new__(cls, value)
        status._name_, status._value_ = "UNKNOWN", value
        return status


# The statuses that say whether a config's code works. It is ranked only if its latest one is OK.
VERDICTS = (Status.OK, Status.WRONG_ANSWER, Status.RUN_ERROR)


@dataclass(frozen=True, eq=False)
class Workload:
    """A Workload is one variant of an operator, at one shape, on one device.

    `params` and `sizes` keep their order for display, and compare without it. In a piece of a range
    of sizes, `params` also has the bounds of each size that varies, as `"range(M)": [9, 64]`.
    """

    namespace: str
    op: str
    params: Mapping[str, Any]
    sizes: Mapping[str, int]
    target: str
    device: str
    threads: int

    def __post_init__(self) -> None:
        _require(self, str, "namespace", "op", "target", "device")
        _require(self, numbers.Integral, "threads")
        _set(self, "threads", int(self.threads))
        _set_as_json(self, "params", "sizes")
        if any(type(size) is not int for size in self.sizes.values()):
            raise RecordError(f"sizes must be integers, not {self.sizes}")
        _ = self.ranges  # refuses bad ones

    @cached_property
    def ranges(self) -> dict[str, tuple[int, int]]:
        """The ranges are the least and the greatest value of each size that varies, if any does."""
        found = {}
        for key, ends in self.params.items():
            if named := _RANGE_KEY.fullmatch(key):
                is_pair = isinstance(ends, list) and list(map(type, ends)) == [int, int]
                size = self.sizes.get(named[1], -1)
                if not (is_pair and 0 <= ends[0] <= size <= ends[1] <= LARGEST_SIZE):
                    raise RecordError(f"{key} must be two bounds around its size, not {ends!r:.60}")
                found[named[1]] = ends[0], ends[1]
        return found

    @property
    def axes(self) -> Mapping[str, Any]:
        """The axes are the params without any ranges, as the variant has them."""
        if not self.ranges:
            return self.params
        return {key: value for key, value in self.params.items() if not _RANGE_KEY.fullmatch(key)}

    def with_ranges(self, ranges: Mapping[str, tuple[int, int]]) -> Workload:
        stated = {f"range({name})": ranges[name] for name in self.sizes if name in ranges}
        return replace(self, params={**self.axes, **stated})

    @cached_property
    def key(self) -> str:
        """The key is what a database files this workload under. It may never change."""
        where = [self.target, self.device, self.threads]
        return _digest([self.namespace, self.op, self.params, self.sizes, *where])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Trial:
    """A Trial is one measurement of one config, or its failure.

    Values are held as JSON holds them: a tuple in `config` becomes a list.
    """

    template: str
    compute_hash: str
    config: Mapping[str, Any] = field(default_factory=dict, hash=False)  # knob values, by name
    is_default: bool = False  # the template's untuned fallback
    status: Status = Status.OK
    seconds: float | None = None
    error: str | None = None  # a failure's cause, in words
    code_hash: str | None = None
    flops: float | None = None  # operations in one call
    final_round: str | None = None  # shared by finalists timed together; None for a search trial
    uid: str = field(default_factory=new_id)
    created: float = field(default_factory=time.time)  # seconds since 1970, UTC
    run: str | None = None  # shared by the trials of one tuning run
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)  # kept, never interpreted

    def __post_init__(self) -> None:
        _require(self, str, "template", "compute_hash", "status", "uid")
        _require(self, (str, type(None)), "error", "code_hash", "final_round", "run")
        _require(self, bool, "is_default")
        _require(self, numbers.Real, "created")
        _require(self, (numbers.Real, type(None)), "seconds", "flops")
        _set(self, "status", Status(self.status))
        _set_as_json(self, "config", "extra")
        for name in ("seconds", "flops", "created"):
            if (value := getattr(self, name)) is not None:
                if not 0 <= value < math.inf:
                    raise RecordError(f"{name} must be finite and not negative, not {value}")
                _set(self, name, float(value))
        if self.error:
            # A crash can print anything, but databases refuse NULs and lone surrogates.
            text = self.error.encode(errors="backslashreplace").decode()
            _set(self, "error", text.replace("\0", "\\x00"))

    @cached_property
    def config_key(self) -> str:
        """The key is equal for all trials of one config of one template."""
        return _digest([self.template, self.config, self.is_default])

    def with_current_names(self, workload: Workload) -> Trial:
        """Returns the trial with today's names for its template and knobs. All readers call it."""
        stored = self.template, self.config
        template, config = current = current_names(workload.namespace, workload.op, *stored)
        return self if current == stored else replace(self, template=template, config=config)


@dataclass(frozen=True)
class Record:
    """A Record is a trial with its workload: one line of a JSON Lines file."""

    workload: Workload
    trial: Trial

    @property
    def stored_config_key(self) -> str:
        """This is `config_key` as a database holds it, which no later renaming may change."""
        workload, trial = self.workload, self.trial
        names = first_names(workload.namespace, workload.op, trial.template, trial.config)
        return _digest([*names, trial.is_default])

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "workload": _values(self.workload), "trial": _values(self.trial)}

    @staticmethod
    def from_json(line: str | bytes) -> Record:
        try:
            data = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise RecordError(f"not JSON: {error}") from None
        return Record.from_dict(data)

    @staticmethod
    def from_dict(data: object) -> Record:
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise RecordError("not a record: it has no format version, as a whole number")
        if data["format"] < 1:
            raise RecordError(f"there is no format {data['format']}")
        if data["format"] > FORMAT:
            raise RecordError(
                f"the record has the newer format {data['format']}: upgrade op-autotune"
            )
        # Without its own uid and time, a trial would be new each time that it was imported.
        trial = _read(Trial, data.get("trial"), ["template", "compute_hash", "uid", "created"])
        workload = _read(Workload, data.get("workload"), [f.name for f in fields(Workload)])
        return Record(workload, trial.with_current_names(workload))


def _values(part: Workload | Trial) -> dict[str, object]:
    """Does what `asdict` does, without the deep copy that would be most of an export's time."""
    return {f.name: getattr(part, f.name) for f in fields(part)}


def _read(kind: type[_Part], values: object, required: list[str]) -> _Part:
    what = kind.__name__.lower()
    if not isinstance(values, dict):
        raise RecordError(f"the record has no {what}")
    if missing := [name for name in required if name not in values]:
        raise RecordError(f"the record's {what} lacks {', '.join(missing)}")
    if unknown := values.keys() - {f.name for f in fields(kind)}:
        raise RecordError(f"the record's {what} has unknown fields: {sorted(unknown)}")
    try:
        return kind(**values)
    except OverflowError as error:
        raise RecordError(f"the record's {what} has a number out of range: {error}") from None


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _require(owner: object, kind: type | tuple[type, ...], *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            raise RecordError(f"{name} can't be {value!r:.60}")


def _set_as_json(owner: object, *names: str) -> None:
    """Replaces mappings by copies that equal what will be read back."""
    _require(owner, Mapping, *names)
    for name in names:
        try:
            text = json.dumps(dict(getattr(owner, name)), default=_plain_number)
        except (TypeError, ValueError, RecursionError) as error:
            raise RecordError(f"{name} can't be stored: {error}") from None
        _set(owner, name, json.loads(text))


def _plain_number(value: object) -> int | float:
    """Returns a NumPy scalar as Python's."""
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"{value!r} is not a JSON value")


def check_workload(workload: Workload) -> None:
    """Raises RecordError if a database couldn't hold the workload."""
    if not 0 <= workload.threads < 2**31:
        raise RecordError(f"threads can't be {workload.threads}")
    for name, size in workload.sizes.items():
        if not 0 <= size <= LARGEST_SIZE:
            raise RecordError(f"the size {name} must be from 0 to 2^48")
    for name in ("namespace", "op", "target"):
        _check_name(name, getattr(workload, name))
    _check_name("device", workload.device, _LONGEST_DEVICE)


def check_trial(trial: Trial) -> None:
    """Raises RecordError if a database couldn't hold the trial."""
    for name in ("template", "compute_hash", "status", "code_hash", "final_round", "uid", "run"):
        _check_name(name, getattr(trial, name) or "")


def _check_name(what: str, text: str, longest: int = _LONGEST_NAME) -> None:
    if _NOT_TEXT.search(text) or len(text.encode()) > longest:
        raise RecordError(
            f"{what} must be Unicode text with no NUL, of at most {longest} bytes, not {text!r:.60}"
        )
