"""A built-in operator that has no records plans a new shape from the last one's plan.

A decoder meets a new length at each token, and would otherwise dispatch and search each time.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from tensorc import ArgumentError, get_num_threads
from tensorc.runtime import Kernel, Shape, describe_array

from . import databases
from .dispatch import Call
from .nearest import has_records, sources_from
from .selection import Choice, untuned
from .store import Store, StoreError, Workload
from .variant import Sizes, Variant


def form_of(call: Call) -> tuple[Hashable, list[Shape]] | None:
    """Returns all that picks a built-in's variant, and the shapes of the inputs and any outputs."""
    form: list[object] = [repr(call.attrs), len(call.inputs)]
    shapes: list[Shape] = []
    for arg in (*call.inputs, *(call.outputs or ())):
        if (described := describe_array(arg)) is None:
            return None
        device, dtype, shape = described
        form += type(arg), device.kind, device.index, device.context, dtype, len(shape)
        shapes.append(shape)
    return (*form, get_num_threads(), databases.generation), shapes


@dataclass(frozen=True)
class GenericKernel:
    """A GenericKernel is an untuned kernel for any shape, with what it was chosen from."""

    variant: Variant
    choice: Choice
    kernel: Kernel
    device: str
    stored: list[tuple[Store, list[Workload]]]  # each database's workloads, of other variants

    def sizes_if_chosen(self, shapes: list[Shape]) -> dict[str, int] | None:
        """Returns the sizes of a call of the same form, if selection would choose this again."""
        variant, count = self.variant, len(self.variant.inputs)
        outputs = shapes[count:] or [None] * len(variant.outputs)
        try:
            sizes = variant.sizes_of(variant.in_order(shapes[:count], outputs))
            for store, workloads in self.stored:  # which another process may have added to
                if store.workloads(variant.namespace, variant.op, self.device) != workloads:
                    return None
        except (ArgumentError, StoreError):
            return None
        is_chosen = variant.for_sizes(sizes) is variant and untuned(variant, sizes) == self.choice
        return sizes if is_chosen else None


def generic_kernel(variant: Variant, sizes: Sizes) -> GenericKernel | None:
    """Returns the kernel for these sizes, if a built-in with no records has one for others too."""
    if not variant.is_built_in or (choice := untuned(variant, sizes)).fixed is not None:
        return None
    stores, device = databases.stores(), variant.target.device_name
    try:
        stored = [(one, one.workloads(variant.namespace, variant.op, device)) for one in stores]
    except StoreError:
        return None
    if has_records(variant, sources_from(stores)):
        return None
    kernel = variant.compiled(choice.candidate, None).kernel()
    return GenericKernel(variant, choice, kernel, device, stored)
