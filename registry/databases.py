"""Calls read records from the current database, and from any that this process has tuned into."""

import os
from functools import lru_cache

from tensorc.runtime import retire_packed_copies

from .store import CachedStore, Store, database_location

_chosen: str | None = None
_tuned_into: list[str] = []
# Goes up whenever a call that was resolved earlier might now resolve differently.
generation = 0


def use_database(location: str | os.PathLike[str] | None) -> None:
    """Makes calls in this process take their tuning records from another database.

    Args:
        location: The path of an SQLite file, or a PostgreSQL URL. None goes back to the default,
            which is `AUTOTUNE_DB` or else `tuning_logs/autotune.db`.
    """
    global _chosen
    _chosen = None if location is None else database_location(location)
    _tuned_into.clear()
    _open.cache_clear()
    forget_resolved_calls()


def current_database() -> str:
    return database_location(_chosen)


def note_new_records(location: str) -> None:
    """Lets this process's calls use what it has just tuned, wherever that was stored."""
    _tuned_into[:] = dict.fromkeys([location, *_tuned_into])
    _open.cache_clear()
    forget_resolved_calls()


def forget_resolved_calls() -> None:
    global generation
    generation += 1
    retire_packed_copies()


def stores() -> list[Store]:
    return [_open(location) for location in dict.fromkeys([*_tuned_into, current_database()])]


@lru_cache(maxsize=16)
def _open(location: str) -> Store:
    return CachedStore(location)
