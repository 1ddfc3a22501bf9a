"""The schedule cache finds a CPU kernel on disk by its schedule, with no lowering or codegen."""

import ast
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
        symbol, errors, scratch_bytes = ast.literal_eval(head.decode())
        described = self._name, self._signature, str(self._target)
        return Artifact(*described, symbol, code, errors, scratch_bytes=scratch_bytes)

    def store(self, artifact: Artifact, views: Positions = ()) -> None:
        if key := self._key(views):
            head = ascii((artifact.symbol, artifact.errors, artifact.scratch_bytes)).encode()
            disk_cache.keep(key, head + b"\n" + artifact.code)

    def _key(self, views: Positions) -> list[str] | None:
        if self._digest is None or (compiler := fingerprint.COMPILER.fingerprint()) is None:
            return None
        return ["schedule", self._digest, compiler, sys.version, np.__version__, *map(str, views)]
