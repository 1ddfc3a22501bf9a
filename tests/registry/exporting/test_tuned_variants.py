"""A database adds variants to a library, and `tuned=True` leaves only those."""

import numpy as np
import pytest

import ops
import registry
from registry.errors import OperatorError
from registry.exporting.plan import plan_library
from registry.store import Store
from tensorc import Target, te

from support.export import operators
from support.export.helpers import add_record, import_loader


def test_unlisted_attr_values_are_exported_once_tuned(private_database):
    sizes = {"N": 1, "C": 3, "H": 9, "W": 9, "F": 4, "KH": 7, "KW": 7}
    add_record(private_database, ops.conv2d, {**sizes, "stride": 2, "padding": 3}, {})
    add_record(private_database, ops.layer_norm, {"M": 2, "N": 8, "eps": 1e-12}, {})
    listed = [ops.conv2d, ops.layer_norm]
    before = set(plan_library(listed, "x", [Target()]).symbols)
    after = set(plan_library(listed, "x", [Target()], [Store(private_database)]).symbols)
    assert after > before
    assert after - before == {
        "x_conv2d_stride_2_padding_3",
        "x_conv2d_float32_stride_2_padding_3",
        "x_layer_norm_eps_1em12",
        "x_layer_norm_float32_2_eps_1em12",
    }


def test_tuned_leaves_out_the_variants_with_no_record(tmp_path, private_database):
    listed = [ops.sum, operators.dot, operators.marked]
    with pytest.raises(OperatorError, match="has no record of these operators"):
        registry.export(listed, tmp_path, tuned=True)
    add_record(private_database, operators.dot, {"M": 4, "K": 3, "N": 5}, {"rows": 2})
    sizes = {"C": 2, "M": 3, "N": 4, "ndim": 3, "axis": (0, 2)}
    add_record(private_database, ops.sum, sizes, {"vectors": 1}, is_default=True)
    exported = registry.export(listed, tmp_path, target="cpu", tuned=True)
    assert (exported.variants, exported.tuned_shapes) == (2, 2)
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    total = import_loader(tmp_path / "myops.py").sum(x, axis=(-3, -1))
    assert total.tolist() == x.sum((0, 2)).tolist()
    with pytest.raises(ValueError, match=r"the default attrs; it has axis=\[-3, -1\]"):
        import_loader(tmp_path / "myops.py").sum(x)


def test_optional_axes_are_exported_one_at_a_time(private_database):
    def template(**_):
        X = te.placeholder((te.size_var("N"),), "float32", "X")
        return operators.finish(X, te.compute(X.shape, lambda i: X[i], name="Y"))

    axes = {name: [0, 1] for name in "abc"}
    define = registry.defop("grown", attrs=list(axes), options={"optional": ["b", "c"]}, **axes)
    grown = define(template)
    add_record(private_database, grown, {"N": 1, "a": 1, "c": 1}, {})
    library = plan_library([grown], "x", [Target()], [Store(private_database)])
    symbols = {entry.symbol for entry in library.dlpack}
    assert symbols == {"x_grown", "x_grown_a_1", "x_grown_b_1", "x_grown_c_1", "x_grown_a_1_c_1"}
