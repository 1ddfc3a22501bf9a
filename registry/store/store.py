"""A Store holds the trials of one database, and a CachedStore keeps its answers on disk."""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from tensorc.support import SourceFiles, cached_bytes, file_fingerprint, fork_safe_lock

from .errors import StoreError
from .location import database_location, is_url, redacted
from .ranking import Hashes, Standing
from .records import Record, Trial, Workload

if TYPE_CHECKING:
    from .database import Database
    from .queries import Reader

_READ_BATCH = 2000  # records that `records` reads in one transaction, while SQLite's writers wait
_STANDINGS_BATCH = 100  # workloads, likewise
POLL_SECONDS = 10  # how long a CachedStore may miss a change that no file's fingerprint shows

_SOURCES = SourceFiles(Path(__file__).parent)
_Part = TypeVar("_Part", Workload, Trial)

# One transaction at a time in a process. Alembic's state is global, and a fork in the middle of a
# transaction would leave the child's SQLite believing for ever that the file is locked.
_lock = fork_safe_lock()


class Store:
    """A Store reads and writes the database at `location`, as `database_location` resolves it.

    Reading never creates or upgrades it, and a missing one reads as empty. No connection outlives
    a call. A call waits up to `lock_timeout` seconds for another process's lock.
    """

    def __init__(
        self, location: str | os.PathLike[str] | None = None, *, lock_timeout: float = 30.0
    ) -> None:
        self.location = database_location(location)
        self._lock_timeout = lock_timeout
        self._database: Database | None = None
        self._parsed: dict[object, Workload] = {}

    @property
    def name(self) -> str:
        """The name is the location without any password, for messages."""
        return redacted(self.location)

    def prepare(self) -> None:
        """Creates or upgrades the database, and checks that it can be written."""
        with _lock:
            self.exists()  # refuses a directory, say
            self._open().prepare()

    def add(self, workload: Workload, trials: Iterable[Trial]) -> int:
        """Commits all the trials or none, and returns how many had a uid that wasn't stored yet."""
        return self.add_records(Record(workload, trial) for trial in trials)

    def add_records(self, records: Iterable[Record]) -> int:
        """Does what `add` does, for the trials of any workloads."""
        new = list(records)
        with _lock:
            self.exists()
            return self._open().add(new)

    def workloads(
        self, namespace: str | None = None, op: str | None = None, device: str | None = None
    ) -> list[Workload]:
        """Returns the workloads that have trials, sorted, so the order of storing never counts."""
        with self._reading() as reader:
            if reader is None:
                return []
            found = reader.workloads(self._parsed, namespace=namespace, op=op, device=device)
        return sorted(found.values(), key=_listing_order)

    def records(self, op: str | None = None) -> Iterator[Record]:
        """Yields all that was stored when the iteration began. No lock spans two batches."""
        with self._reading() as reader:
            if reader is None:
                return
            workloads, ids = reader.workloads(self._parsed, op=op), reader.trial_ids(op)
        for start in range(0, len(ids), _READ_BATCH):
            with self._reading() as reader:
                if reader is None:
                    raise StoreError(f"the database {self.name} vanished while it was being read")
                batch = reader.records(ids[start : start + _READ_BATCH], workloads)
            yield from batch

    def trials(self, workload: Workload) -> list[Trial]:
        """Returns every trial, with failures and final rounds, oldest first."""
        with self._reading() as reader:
            return reader.trials(workload) if reader else []

    def defaults(self, workload: Workload) -> list[Trial]:
        """Returns the trials that ran a template's untuned default, oldest first."""
        with self._reading() as reader:
            return reader.defaults(workload) if reader else []

    def trial_count(self, workload: Workload) -> int:
        """Returns the number of search trials, failed ones included."""
        with self._reading() as reader:
            return reader.trial_count(workload) if reader else 0

    def ranked(self, workload: Workload, compute_hashes: Hashes = None) -> Iterator[Trial]:
        """Yields one trial for each working config, best first, by the rules in `ranking`.

        `compute_hashes` maps templates to their hashes, and hides every other trial.
        An iterator that is left unfinished holds no lock.
        """
        with self._reading() as reader:
            return reader.ranked(workload, compute_hashes, self._reading) if reader else iter(())

    def standings(self, wanted: Mapping[Workload, Hashes]) -> dict[Workload, Standing]:
        """Returns the standing of each of many workloads that has a working config.

        Each comes with its compute hashes, as for `ranked`. No lock spans two batches.
        """
        found: dict[Workload, Standing] = {}
        items = list(wanted.items())
        for start in range(0, len(items), _STANDINGS_BATCH):
            with self._reading() as reader:
                if reader is None:
                    break
                found |= reader.standings(dict(items[start : start + _STANDINGS_BATCH]))
        return found

    def sample(self, workload: Workload, limit: int) -> list[Trial]:
        """Returns at most `limit` search trials to learn from, oldest first.

        Half are the fastest, and the rest are the latest, failures included.
        """
        with self._reading() as reader:
            return reader.sample(workload, limit) if reader else []

    def exists(self) -> bool:
        """Returns whether there is something to open. Refuses whatever isn't a plain file."""
        if is_url(self.location):
            return True
        try:
            mode = os.stat(self.location).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise StoreError(f"can't open the database {self.name}: {error.strerror}") from None
        if not stat.S_ISREG(mode):
            what = "a directory" if stat.S_ISDIR(mode) else "not a plain file"
            raise StoreError(f"can't open the database {self.name}: it is {what}")
        return True

    def close(self) -> None:
        """Drops the engines, which hold no connections. A later call makes new ones."""
        with _lock:
            self._database = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    @contextmanager
    def _reading(self) -> Iterator[Reader | None]:
        if not self.exists():
            yield None  # without the cost of importing SQLAlchemy
            return
        with _lock, self._open().reading() as reader:
            yield reader

    def _open(self) -> Database:
        if self._database is None:
            from .database import Database

            self._database = Database(self.location, self._lock_timeout)
        return self._database


def _listing_order(workload: Workload) -> tuple[object, ...]:
    what = workload.namespace, workload.op, json.dumps(workload.axes, sort_keys=True)
    fixed = sorted(item for item in workload.sizes.items() if item[0] not in workload.ranges)
    where = workload.target, workload.device, workload.threads
    return *what, fixed, sorted(workload.ranges.items()), sorted(workload.sizes.items()), *where


class CachedStore(Store):
    """A CachedStore is a Store whose answers to a call's questions are kept in the disk cache.

    Importing SQLAlchemy takes longer than the rest of a first call. An answer holds only while the
    SQLite file and this package's source stay as they were.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        super().__init__(location)
        self._listed: dict[object, tuple[object, list[Workload]]] = {}
        self._best: dict[str, tuple[object, list[Trial]]] = {}  # of the pieces of ranges

    def workloads(
        self, namespace: str | None = None, op: str | None = None, device: str | None = None
    ) -> list[Workload]:
        # These are kept in memory too, since each new shape asks and there may be thousands.
        ask = super().workloads
        question, version = ("workloads", namespace, op, device), self._version()
        listed_version, listed = self._listed.get(question, (None, []))
        if listed_version != version:
            listed = self._cached(Workload, question, lambda: ask(namespace, op, device))
            self._listed[question] = version, listed
        return listed

    def ranked(self, workload: Workload, compute_hashes: Hashes = None) -> Iterator[Trial]:
        # Only the best is kept, since a call seldom needs another.
        ask = super().ranked
        hashes = None if compute_hashes is None else dict(compute_hashes)
        question = "best", workload.key, hashes
        # A piece's is kept in memory too, since each new length asks.
        version = (self._version(), hashes) if workload.ranges else None
        known_version, found = self._best.get(workload.key, (None, []))
        if version is None or version != known_version:
            found = self._cached(Trial, question, lambda: islice(ask(workload, hashes), 1))
            if version is not None:
                self._best[workload.key] = version, found
        for best in found:
            yield best
            yield from (t for t in ask(workload, hashes) if t.config_key != best.config_key)

    def _version(self) -> object:
        """Returns a value that changes with the database, within POLL_SECONDS at the latest."""
        period = time.monotonic() // POLL_SECONDS
        if is_url(self.location):
            return period
        files = [path for path in (self.location, self._wal_path()) if os.path.exists(path)]
        return file_fingerprint(files) or (period, [os.stat(path).st_mtime_ns for path in files])

    def _cached(
        self, kind: type[_Part], question: object, ask: Callable[[], Iterable[_Part]]
    ) -> list[_Part]:
        # With a write-ahead log, which another program may turn on, commits leave the file alone.
        if is_url(self.location) or os.path.exists(self._wal_path()):
            return list(ask())
        database, sources = file_fingerprint([self.location]), _SOURCES.fingerprint()
        if database is None or sources is None:
            return list(ask())
        key = ["records", database, sources, json.dumps(question)]
        answer = cached_bytes(key, lambda: json.dumps([asdict(part) for part in ask()]).encode())
        return [kind(**fields) for fields in json.loads(answer)]

    def _wal_path(self) -> str:
        path = self.location
        return f"{os.path.realpath(path) if os.path.islink(path) else path}-wal"
