"""Measures on other machines, through `dask.distributed`, which is imported only when needed."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .extra import require_extra

if TYPE_CHECKING:
    from distributed import Client

    from tensorc import Target

    from .runner import RemoteRunner

__all__ = ["connect"]


def connect(
    remote: str | Client,
    key: str | None,
    *,
    target: str | Target | None = None,
    certs: str | os.PathLike[str] | None = None,
    insecure: bool = False,
) -> RemoteRunner:
    """A runner on the devices that a tracker has under `key`, which may be None if it has one key.

    `remote` is the tracker's address, or a Dask client, which stays open. `target` picks one kind
    of device where the key has several. `certs` defaults to $AUTOTUNE_CERTS.
    """
    require_extra("distributed")
    from .runner import open_runner

    return open_runner(remote, key, target, certs, insecure)
