"""`fused` is the operator of every generated kernel. Its one attr spells out the nodes as text.

Records are stored under that text, and any process can build the kernel from it alone.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from registry import defop
from tensorc import ir, te
from tensorc.frontend import from_index

from .functions import apply
from .functions.arrays import as_expr
from .fusion import Group
from .ir import Node
from .sizes import Size, as_dim, from_dim


class Formula(NamedTuple):
    """A Formula is a group's text, with what its sizes and its inputs are in the model."""

    text: str
    sizes: Mapping[str, Size]
    inputs: list[Node]


def _is_literal(node: Node) -> bool:
    return node.is_constant and not node.shape


def formula_of(group: Group) -> Formula:
    read = dict.fromkeys(one for node in group.nodes for one in node.operands)
    outside = [one for one in read if one not in group.nodes]
    inputs = [one for one in outside if not _is_literal(one)]
    nodes = [*inputs, *filter(_is_literal, outside), *group.nodes]
    found = _variables(tuple((node.shape, *node.attrs.values()) for node in nodes))
    names = {var: f"n{at}" for at, var in enumerate(dict.fromkeys(found))}

    def line(node: Node) -> object:
        if node in inputs:
            return "input", [], {"dtype": node.dtype, "shape": node.shape}
        if _is_literal(node):
            assert node.value is not None
            return "constant", [], {"dtype": node.dtype, "value": node.value.item()}
        return node.op, [one and nodes.index(one) for one in node.inputs], node.attrs

    whole = [list(names.values()), list(map(line, nodes)), list(map(nodes.index, group.outputs))]
    text = json.dumps(whole, default=lambda size: {"size": as_dim(size, names)}, separators=",:")  # type: ignore[arg-type]
    return Formula(text, {name: var for var, name in names.items()}, inputs)


def _variables(attr: object) -> Iterator[ir.Var]:
    if isinstance(attr, tuple):
        for part in attr:
            yield from _variables(part)
    elif isinstance(attr, ir.Index):
        yield from sorted(attr.vars, key=lambda var: var.serial)


@defop(
    name="fused",
    target="any",
    attrs=["formula"],
    formula=['[[],[["input",[],{"dtype":"float32","shape":[]}]],[0]]'],
)
def fused(formula: str) -> list[te.Tensor]:
    """Computes some of a model's nodes in one kernel."""
    from tensorc import dtypes
    from tensorc import numpy as tnp

    names, lines, results = json.loads(formula)
    variables = {name: ir.Var.new(name) for name in names}

    def read(attr: Any) -> Any:
        if isinstance(attr, dict):
            return from_dim(read(attr["size"]), variables)
        return tuple(map(read, attr)) if isinstance(attr, list) else attr

    tensors: list[te.Tensor] = []
    inputs: list[te.Tensor] = []
    for op, operands, written in lines:
        attrs = {name: read(value) for name, value in written.items()}
        if op == "input":
            shape = tuple(map(as_expr, attrs["shape"]))
            inputs.append(tensor := te.placeholder(shape, attrs["dtype"], f"x{len(inputs)}"))
        elif op == "constant":
            tensor = tnp.asarray(dtypes.to_numpy(attrs["dtype"]).type(attrs["value"]))
        else:
            tensor = apply(op, [None if at is None else tensors[at] for at in operands], attrs)
        tensors.append(tensor)
    # A copy makes each a stage of its own, even one that is an input or that two results share.
    outputs = [te.compute(tensors[at].shape, tensors[at], f"y{n}") for n, at in enumerate(results)]
    if variables:  # An empty tensor carries the sizes, since the others' shapes may not fix them.
        inputs.append(te.placeholder((0, *map(from_index, variables.values())), "uint8", "sizes"))
    return [*inputs, *outputs]
