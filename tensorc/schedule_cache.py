"""The schedule cache finds a CPU kernel on disk by its schedule, with no lowering or codegen."""

import json
import sys

import numpy as np

from .runtime.abi import Artifact, Signature
from .runtime.views import Positions
from .support import disk_cache, fingerprint
from .target import Target
from .te.digest import digest


class ScheduleCacheEntry:
    """A ScheduleCacheEntry is one function's place in the disk cache. `inputs` are lowering's."""

    def __init__(self, name: str, signature: Signature, target: Target, inputs: object) -> None:
        self._name, self._signature, self._target = name, signature, target
        everything = name, signature, target.cpu, target.cache_bytes, inputs
        self._digest = None if target.gpu else digest(everything)

    def load(self, views: Positions = ()) -> Artifact | None:
        """Returns the function's code if it is there, or that of its twin for these views."""
        key = self._key(views)
        if key is None or (data := disk_cache.find(key)) is None:
            return None
        head, _, code = data.partition(b"\n")
        symbol, *errors = json.loads(head)
        return Artifact(self._name, self._signature, str(self._target), symbol, code, tuple(errors))

    def store(self, artifact: Artifact, views: Positions = ()) -> None:
        if key := self._key(views):
            head = json.dumps([artifact.symbol, *artifact.errors]).encode()
            disk_cache.keep(key, head + b"\n" + artifact.code)

    def _key(self, views: Positions) -> list[str] | None:
        if self._digest is None or (compiler := fingerprint.COMPILER.fingerprint()) is None:
            return None
        return ["schedule", self._digest, compiler, sys.version, np.__version__, *map(str, views)]
