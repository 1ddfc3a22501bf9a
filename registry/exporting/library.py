"""These classes describe a library: its entries, which are its C functions, and their kernels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from registry.operator import Operator
from registry.params import Params
from registry.selection import Choice
from registry.store import Record
from registry.variant import Sizes, Variant
from tensorc import Target
from tensorc.runtime import Array, Artifact, BroadcastSize, Dim, Signature, SolveSize, plan_sizes

from .conditions import sizes_in

# A CUDA entry has a function of each form, which takes these (type, name) after its sizes.
CUDA_FORMS = {
    "plain": [("void *", "stream")],
    "workspace_size": [("size_t *", "bytes")],
    "with_workspace": [
        ("void *", "workspace"),
        ("size_t ", "workspace_bytes"),
        ("int32_t *", "status"),
        ("void *", "stream"),
    ],
}
# An entry for constants also has these, whose only sizes are the constants'.
PACKING_FORMS = ("packed_size", "pack")


@dataclass(frozen=True)
class TypedEntry:
    """A TypedEntry is a function for one variant, which takes pointers, scalars and sizes."""

    symbol: str
    library: str
    axes: Params  # as listed, which the variant's own may simplify
    attrs: Params  # those of the axes that are attrs, and not their default
    variants: tuple[Variant, ...]  # one for each target that has it, in the library's order
    is_named: bool = False  # the user asked for its axis values, so it is likely to be used

    @property
    def variant(self) -> Variant:
        return self.variants[0]

    @property
    def is_cuda(self) -> bool:
        return self.variant.target.gpu is not None

    @property
    def functions(self) -> dict[str, str]:
        """Returns the symbol of each form that it has."""
        forms = [*(PACKING_FORMS if self.constants else ())]
        forms += CUDA_FORMS if self.is_cuda else ["plain"]
        return {form: self.symbol if form == "plain" else f"{self.symbol}_{form}" for form in forms}

    @property
    def sizes(self) -> list[str]:
        """Returns the sizes that follow the arguments."""
        signature = self.variant.signature
        others = {param.name for param in signature.params}
        derived = {full for _, full in signature.broadcasts}
        return [name for name in signature.sizes if name not in others and name not in derived]

    @property
    def constants(self) -> list[int]:
        """Returns the positions of the parameters that it takes packed."""
        params, names = self.variant.signature.params, self.variant.constants
        return [at for at, param in enumerate(params) if param.name in names]

    @property
    def flattened(self) -> list[int]:
        """Returns the positions of the matrices whose rows may come in any number of dimensions."""
        variant, template = self.variant, self.variant.default.template
        if not template.leading:
            return []
        inputs = [
            variant.inputs[at] for at in template.leading({**template.default_attrs, **self.attrs})
        ]
        params = enumerate(variant.signature.params)
        return [at for at, param in params if param.is_output or param in inputs]

    @property
    def packed_sizes(self) -> list[str]:
        """Returns the sizes in the constants' shapes."""
        signature = self.variant.signature
        lengths = [one for at in self.constants for one in signature.params[at].shape or ()]
        return [name for name in signature.sizes if any(name in sizes_in(one) for one in lengths)]


@dataclass(frozen=True)
class DLPackEntry:
    """A DLPackEntry is a function that takes DLTensors, and picks the variant that fits them."""

    symbol: str
    choices: Sequence[TypedEntry]

    @property
    def tensor_count(self) -> int:
        return max(len(choice.variant.signature.params) for choice in self.choices)


@dataclass(frozen=True)
class TvmopEntry:
    """A TvmopEntry is a DLPack entry for one variant, under tvmop's name."""

    symbol: str
    typed: TypedEntry
    pinned: Choice | None = None  # the one config that it runs, in place of the tuned ones

    @property
    def as_dlpack(self) -> DLPackEntry:
        return DLPackEntry(self.symbol, [self.typed])


@dataclass(frozen=True)
class OperatorEntries:
    """OperatorEntries are all the functions of one operator. `typed` has only the CPU's."""

    operator: Operator
    typed: Sequence[TypedEntry]
    dlpack: Sequence[DLPackEntry]
    cuda: Sequence[TypedEntry]


@dataclass(frozen=True)
class Binary:
    """A Binary names a shared library and its archive, whether of operators or of a model."""

    name: str
    targets: Sequence[Target]  # in the order that it tries them

    @property
    def file_name(self) -> str:
        return f"lib{self.name}.so"

    @property
    def archive_name(self) -> str:
        return f"lib{self.name}.a"

    @property
    def host(self) -> Target:
        """Returns a target for the CPU that loads it."""
        return next((target for target in self.targets if not target.gpu), Target())

    @property
    def has_cuda(self) -> bool:
        return any(target.gpu for target in self.targets)

    @property
    def system_libraries(self) -> list[str]:
        return ["-lm", "-lpthread", "-ldl"] if self.has_cuda else ["-lm", "-lpthread"]

    @property
    def symbols(self) -> list[str]:
        return [f"{self.name}_last_error", f"{self.name}_set_num_threads"]


@dataclass(frozen=True)
class Library(Binary):
    """A Library is the plan of an export. Its targets are CPUs and then GPUs, the best first."""

    operators: Sequence[OperatorEntries]
    tvmop: Sequence[TvmopEntry] = ()

    @property
    def has_cuda(self) -> bool:
        return bool(self.cuda)

    @property
    def typed(self) -> list[TypedEntry]:
        return [entry for entries in self.operators for entry in entries.typed]

    @property
    def dlpack(self) -> list[DLPackEntry]:
        return [entry for entries in self.operators for entry in entries.dlpack]

    @property
    def cuda(self) -> list[TypedEntry]:
        return [entry for entries in self.operators for entry in entries.cuda]

    @property
    def symbols(self) -> list[str]:
        entries = [symbol for entry in self.typed for symbol in entry.functions.values()]
        entries += [entry.symbol for entry in self.dlpack] + [entry.symbol for entry in self.tvmop]
        entries += [symbol for entry in self.cuda for symbol in entry.functions.values()]
        return [*entries, *super().symbols]


class SampleCall(NamedTuple):
    """A SampleCall is a small call's arguments, before and after a kernel ran on them here."""

    before: list[Array | int]
    after: list[Array | int]
    sizes: dict[str, int]


@dataclass(frozen=True)
class BuiltKernel:
    """A BuiltKernel is compiled code and its origin. It is plain data, as a worker makes it."""

    target: int  # an index into the library's targets
    fixed: Sizes | None  # None for a generic kernel
    when: Dim  # the condition on the sizes that it serves
    template: str
    config: Mapping[str, object] | None
    record: Record | None
    artifact: Artifact
    code_hash: str
    sample: SampleCall | None
    strided: tuple[int, ...] = ()  # the parameters that its twin takes as views
    twin: Artifact | None = None


# These are each symbol's kernels, in the order that a call tries them. Each target in turn has its
# tuned shapes, its tuned ranges, the templates that suit some sizes, and a kernel for all the rest.
# Last come the fallbacks for GPUs with less shared memory.
Kernels = Mapping[str, Sequence[BuiltKernel]]


def artifacts_in(kernels: Kernels) -> Iterator[Artifact]:
    """Yields all the code of a library: its kernels, their twins, and those that pack constants."""
    for built in kernels.values():
        for kernel in built:
            yield from filter(None, (kernel.artifact, kernel.twin))
            yield from (packing.artifact for packing in kernel.artifact.packings)


def needs_status(kernels: Iterable[BuiltKernel]) -> bool:
    """Returns whether any of an entry's GPU kernels reports failed checks through a status."""
    return any(kernel.artifact.plan and kernel.artifact.plan.has_status for kernel in kernels)


def solving_steps(
    signature: Signature, given: Sequence[bool], known: Iterable[str] = ()
) -> list[SolveSize | BroadcastSize]:
    """Returns the steps that set sizes. Exported code checks every length afterwards."""
    steps = plan_sizes(signature, given, known)
    return [step for step in steps if isinstance(step, SolveSize | BroadcastSize)]
