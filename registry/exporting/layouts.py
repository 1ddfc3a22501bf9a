"""An entry for constants packs all that its kernels read of them into one piece of memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tensorc import dtypes
from tensorc.runtime import Artifact, Dim, Packing, Signature, substitute_dim

from .conditions import NEVER, any_of, relaxed, sizes_in
from .library import BuiltKernel, TypedEntry


@dataclass(frozen=True)
class Part:
    """A Part is one tensor in packed memory: a packing's result, or a constant as it was given."""

    source: Packing | int  # or the constant's position
    nbytes: Dim
    when: Dim  # where some kernel may read it, from the constants' sizes alone
    unless: Dim  # where those sizes alone send every call to an earlier kernel


class Layout:
    """A Layout has the parts for one target's kernels, which share those that are alike."""

    def __init__(self, entry: TypedEntry, kernels: Sequence[BuiltKernel]) -> None:
        self._signature = entry.variant.signature
        parts: dict[object, Part] = {}
        taken: Dim = NEVER
        for kernel in kernels:
            when = relaxed(kernel.when, entry.packed_sizes)
            for source in _sources(kernel.artifact).values():
                first = Part(source, self._nbytes(source), when, taken)
                part = parts.setdefault(_key(source), first)
                parts[_key(source)] = replace(part, when=any_of([part.when, when]))
            # A GPU may pass over a kernel for its shared memory.
            if sizes_in(kernel.when).issubset(entry.packed_sizes) and not kernel.artifact.plan:
                taken = any_of([taken, kernel.when])
        self.parts, self._keys = list(parts.values()), list(parts)
        described = entry.symbol, kernels[0].artifact.target, self._signature.params, self._keys
        text = repr((described, [(part.when, part.unless) for part in self.parts]))
        self.hash = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])

    def arguments(self, artifact: Artifact) -> list[int]:
        """Returns, for each of a kernel's parameters, its position or else ~ its part's."""
        parts = {at: ~self._keys.index(_key(one)) for at, one in _sources(artifact).items()}
        return [parts.get(at, at) for at in range(len(artifact.signature.params))]

    def _nbytes(self, source: Packing | int) -> Dim:
        if isinstance(source, int):
            param, sizes = self._signature.params[source], {}
        else:
            param = source.artifact.signature.params[-1]
            sizes = packing_sizes(source, self._signature)
        lengths = [substitute_dim(length, sizes) for length in param.shape or ()]
        nbytes: Dim = dtypes.itemsize(param.dtype)
        return reduce(lambda a, b: ("*", a, b), lengths, nbytes)


def packing_sizes(packing: Packing, signature: Signature) -> dict[str, Dim]:
    """Returns each of a packing's sizes, in its own order, in terms of the entry's."""
    own, count = packing.artifact.signature, len(packing.inputs)
    scalars = (param.name for param in own.params[count:-1])
    found: dict[Dim, Dim] = dict(zip(scalars, packing.sizes, strict=True))
    for param, at in zip(own.params[:count], packing.inputs, strict=True):
        found.update(zip(param.shape or (), signature.params[at].shape or (), strict=True))
    return {name: found[name] for name in own.sizes}


def _sources(artifact: Artifact) -> dict[int, Packing | int]:
    """Returns what a kernel reads from packed memory, by the position of its parameter."""
    first = len(artifact.call_signature.params)
    copied = {at: at for at in artifact.constants if at not in artifact.unread}
    return {**copied, **dict(enumerate(artifact.packings, first))}


def _key(source: Packing | int) -> object:
    return source if isinstance(source, int) else (source.key, source.inputs, source.sizes)
