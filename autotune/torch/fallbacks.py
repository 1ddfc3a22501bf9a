"""A call stays in PyTorch unless its converter takes it, on a device that we can compile for."""

import operator
from collections.abc import Mapping, Sequence

import sympy
import torch
from torch import fx

from autotune.graph.errors import ModelError
from autotune.graph.fx.importer import Importer, example, examples, formula

from .symbols import Source, symbols_of

DEVICE_TYPES = {"cpu"} if torch.version.hip else {"cpu", "cuda"}  # ROCm's is called "cuda" too.


def find_fallbacks(calls: Sequence[fx.Node], sources: Mapping[str, Source]) -> dict[fx.Node, str]:
    """Returns why each call that we can't compile stays, given the sources of the symbols."""
    importer, reasons = Importer(), {}
    for node in calls:
        if node.target is operator.getitem:
            continue
        try:
            _check(node, importer, sources)
        except ModelError as error:
            reasons[node] = str(error)
        except Exception as error:  # A fault in one converter mustn't stop the whole module.
            reasons[node] = f"converting it raised {type(error).__name__}: {error}"
    return reasons


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    """Returns the traced tensors that a node gives."""
    return [one for one in examples(node) if isinstance(one, torch.Tensor)]


def whole(node: fx.Node) -> fx.Node:
    """Returns the call whose result a node picks, or else the node."""
    return whole(node.args[0]) if node.target is operator.getitem else node


def wrapped(node: fx.Node) -> object:
    """Returns a call's operator, even if PyTorch has wrapped it to keep track of its effects."""
    return next((one for one in node.args if isinstance(one, torch._ops.OpOverload)), node.target)


def is_view(node: fx.Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


def is_work(node: fx.Node) -> bool:
    """Says whether a node calls an operator that is more than a view."""
    return isinstance(node.target, torch._ops.OpOverload) and not is_view(node)


def mutates(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and bool(schema.is_mutable)


def _check(node: fx.Node, importer: Importer, sources: Mapping[str, Source]) -> None:
    """Raises ModelError unless a call converts, with inputs of which only the types are known."""
    if getattr(wrapped(node), "namespace", "aten") not in ("aten", "prims", "higher_order"):
        raise ModelError("it is a custom operator")
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        raise ModelError("it is a higher-order operator")
    if mutates(node):
        raise ModelError("it updates a tensor in place")
    if not tensors_of(node):
        raise ModelError("it gives Python a value, or checks one")
    involved = [node, *node.all_input_nodes]
    _check_storage([tensor for one in involved for tensor in tensors_of(one)])
    if any(_may_overflow(example(one)) for one in node.all_input_nodes):
        raise ModelError("it takes the remainder of an integer that may not fit in 64 bits")
    tensors = [one for one in node.all_input_nodes if tensors_of(one)]
    results = importer.convert(node, {one: importer.stand_in(one) for one in tensors})
    if isinstance(example(node), list | tuple):
        for user in node.users:
            if user.target is not operator.getitem:
                raise ModelError("its results are used as a list")
            if user.users:
                importer.convert(user, {node: results})
    results_of = [node, *(user for user in node.users if user.target is operator.getitem)]
    for name in (name for one in involved for name in symbols_of(one)):
        # Only a view can give a size to PyTorch, and be in a region too.
        if name not in sources or (sources[name].node in results_of and not is_view(node)):
            raise ModelError(f"nothing before it gives the size {name}")


def _may_overflow(value: object) -> bool:
    """Says whether a value is like a hash: the remainder of what 32-bit integers can overflow."""
    if not isinstance(value, torch.SymInt):
        return False
    largest = dict.fromkeys(formula(value).free_symbols, sympy.Integer(2**31))
    parts = sympy.preorder_traversal(formula(value))
    dividends = [one.args[0] for one in parts if type(one).__name__ in ("Mod", "PythonMod")]
    return any(abs(one.xreplace(largest)) >= 2**63 for one in dividends)


def _check_storage(tensors: Sequence[torch.Tensor]) -> None:
    devices = {one.device for one in tensors}
    if len(devices) > 1:
        raise ModelError("its tensors are on different devices")
    if (kind := devices.pop().type) not in DEVICE_TYPES:
        raise ModelError(f"the device {kind} isn't supported")
    for one in tensors:
        if one.layout != torch.strided or one.is_nested or one.is_quantized:
            raise ModelError("a tensor is sparse, nested or quantized")
        if one.is_neg() or one._is_zerotensor():
            raise ModelError("a tensor's memory doesn't hold its values")
