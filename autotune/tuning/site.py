"""Where kernels are measured: on this machine, or on a tracker's devices."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tensorc import ArgumentError, Target

from ..measure.runner import Runner
from ..remote import connect
from ..task import thread_count


@dataclass(frozen=True)
class Site:
    target: Target | None  # None leaves it to the arrays
    threads: int
    remote: Runner | None = None


@contextmanager
def open_site(
    target: str | Target | None,
    threads: int | None,
    remote: Any,
    key: str | None,
    certs: str | os.PathLike[str] | None,
    insecure: bool,
) -> Iterator[Site]:
    count = thread_count(threads)
    if remote is None:
        if key is not None:
            raise ArgumentError(f"the key {key!r} names remote devices; give the tracker's address")
        yield Site(None if target is None else Target(target), count)
        return
    with closing(connect(remote, key, target=target, certs=certs, insecure=insecure)) as runner:
        yield Site(runner.target, runner.threads if threads is None else count, runner)
