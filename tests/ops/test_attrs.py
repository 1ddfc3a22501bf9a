"""Every built-in operator refuses a bad attr, and says what is valid."""

import pytest

import ops
from registry.operator import Operator
from tensorc import ArgumentError, Target

OPERATORS = [value for value in vars(ops).values() if isinstance(value, Operator)]


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
def test_a_bad_attr_is_named_with_what_is_valid(op):
    for attr in op.templates[0].attrs:
        with pytest.raises(ArgumentError, match="bogus") as caught:
            op.resolve_sizes({attr: "bogus"}, Target())
        first, *entries = str(caught.value).splitlines()
        assert attr in first
        if "has no variant" in first:  # An attr needn't list its values, but its docstring must.
            assert any(entry.lstrip().startswith(f"{attr}: ") for entry in entries), first


def test_both_truth_values_are_listed_though_only_one_is_exported():
    with pytest.raises(ArgumentError, match="it lists keepdims: False, True"):
        ops.sum.resolve_sizes({"keepdims": "yes"}, Target())
