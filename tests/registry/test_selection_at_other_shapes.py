"""A config serves another shape only if its constraints hold there and it computes the same."""

import importlib
from dataclasses import replace

import numpy as np
import pytest

import ops
import registry
import tensorc
from registry import defop, get_config
from registry.checking import agreement
from registry.nearest import Source
from registry.selection import choose
from registry.store import Record, Store, Trial
from registry.store.shipped import RecordList
from tensorc import Target, te
from tensorc import script as T

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("private_catalog")]


def record(op, sizes, config, template=None, seconds=1e-6):
    variant, sizes = op.resolve_sizes(sizes, Target())
    template = template or op.templates[0].name
    trial = Trial(template, variant.compute_hashes[template], config, seconds=seconds)
    return Record(variant.workload(sizes, tensorc.get_num_threads()), trial)


def store(op, *args, **more):
    Store().add_records([record(op, *args, **more)])
    registry.use_database(None)


def row_sum(lanes_of, name="row_sum"):
    """Right only where the lanes divide the row."""

    @defop(name=name)
    def in_lanes():
        M, K = te.size_var("M"), te.size_var("K")
        X = te.placeholder((M, K), name="X")
        lanes = lanes_of(get_config(), K)
        step, lane = te.reduce_axis((0, K // lanes)), te.reduce_axis((0, lanes))
        Y = te.compute((M,), lambda i: te.sum(X[i, step * lanes + lane], axis=[step, lane]))
        return te.create_schedule(Y.op), [X, Y]

    return in_lanes


def no_tail(cfg, K):
    cfg.define_split("lanes", cfg.axis(K), no_tail=True)
    return cfg["lanes"].size[-1]


def listed_with_no_tail(cfg, K):
    cfg.define_split("lanes", cfg.axis(K), "candidate", candidate=[[-1, 1], [-1, 16]], no_tail=True)
    return cfg["lanes"].size[-1]


def filtered_split(cfg, K):
    cfg.define_split("lanes", cfg.axis(K), filter=lambda s: cfg.sizes.get("K", 1) % s.size[-1] == 0)
    return cfg["lanes"].size[-1]


def divisors(cfg, K):
    cfg.define_knob("lanes", [n for n in (1, 16) if cfg.sizes.get("K", 1) % n == 0])
    return cfg["lanes"].val


def undeclared(cfg, K):
    cfg.define_knob("lanes", [1, 16])
    return cfg["lanes"].val


def multi_filtered(cfg, K):
    cfg.multi_filter(lambda c: cfg.sizes.get("K", 1) % c["lanes"].val == 0)
    return undeclared(cfg, K)


def refused(cfg, K):
    if cfg.sizes.get("K", 1) % (lanes := undeclared(cfg, K)):
        cfg.raise_error("there is a tail")
    return lanes


@pytest.mark.parametrize(
    ("lanes_of", "value", "reason"),
    [
        (no_tail, [-1, 16], "not a candidate"),
        (listed_with_no_tail, [-1, 16], "not a candidate"),
        (filtered_split, [-1, 16], "not a candidate"),
        (divisors, 16, "not a candidate"),
        (multi_filtered, 16, "filter rejects"),
        (refused, 16, "there is a tail"),
        (undeclared, 16, "fails its check"),
    ],
)
def test_a_config_that_drops_a_tail_serves_only_shapes_with_none(lanes_of, value, reason):
    op = row_sum(lanes_of)
    store(op, {"M": 4, "K": 256}, {"lanes": value})
    odd, even = np.ones((3, 251), "f"), np.ones((3, 272), "f")
    assert op(odd).tolist() == [251] * 3 and op(even).tolist() == [272] * 3
    assert "(the default)" in op.explain(odd) and reason in op.explain(odd)
    assert "the nearest that has is M=4 K=256" in op.explain(even)


def test_the_next_best_config_serves_where_the_best_cannot():
    op = row_sum(no_tail)
    store(op, {"M": 4, "K": 256}, {"lanes": [-1, 16]})
    store(op, {"M": 4, "K": 256}, {"lanes": [-1, 4]}, seconds=1)
    assert "lanes=[-1, 4]" in op.explain(np.ones((4, 260), "f"))


def test_a_size_that_the_compute_took_from_the_tuned_shape_stays_there():
    @defop(name="mean")
    def mean():
        n = te.size_var("n")
        X, k = te.placeholder((n,), name="X"), te.reduce_axis((0, n))
        get_config().define_knob("unused", [1, 2])
        length = get_config().sizes.get("n", n)
        Y = te.compute((1,), lambda i: te.sum(X[k] / length, axis=k))
        return te.create_schedule(Y.op), [X, Y]

    store(mean, {"n": 64}, {"unused": 2})
    assert [mean(np.ones(n, "f"))[0] for n in (64, 32)] == [1, 1]


def doubling_script(has_guard):
    @defop(name="doubled")
    def doubled():
        get_config().define_knob("width", [1, 8])
        width = get_config()["width"].val

        @T.prim_func
        def kernel(a: T.handle, b: T.handle):
            n = T.int32()
            A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
            for tile, lane in T.grid((n + (width - 1) * has_guard) // width, width):
                if tile * width + lane < n:
                    B[tile * width + lane] = A[tile * width + lane] * 2

        return kernel

    store(doubled, {"n": 64}, {"width": 8})
    return doubled


@pytest.mark.parametrize("has_guard", [True, False])
def test_a_scripts_config_is_checked_at_each_shape_that_borrows_it(has_guard):
    op, x = doubling_script(has_guard), np.arange(61, dtype="f")
    assert (op(x) == 2 * x).all()
    assert ("width=8\n" in op.explain(x)) == has_guard


def test_arrays_too_large_to_check_get_the_default(monkeypatch):
    monkeypatch.setattr(agreement, "MAX_CHECKED_BYTES", 100)
    assert "(the default)" in doubling_script(True).explain(np.ones(61, "f"))


def test_another_algorithm_is_checked_at_a_shape_that_borrows_it():
    def template(lanes):
        return row_sum(lambda cfg, K: lanes, name="algorithms").templates[0]

    op = row_sum(lambda cfg, K: 1, name="two")
    op.add(replace(template(4), op="two", name="in_fours"))
    store(op, {"M": 4, "K": 256}, {}, template="in_fours")
    assert op(np.ones((4, 251), "f")).tolist() == [251] * 4
    assert "template: in_fours" in op.explain(np.ones((4, 252), "f"))


def packed_copy():
    @defop(name="packed_copy")
    def through_tiles():
        n, cfg = te.size_var("n"), get_config()
        cfg.define_split("tile", cfg.axis(n))
        tile, X = cfg["tile"].size[-1], te.placeholder((n,), name="X")
        packed = te.compute(
            ((n + tile - 1) // tile, tile),
            lambda i, j: te.if_then_else(i * tile + j < n, X[i * tile + j], 0),
        )
        Y = te.compute((n,), lambda i: packed[i // tile, i % tile] + 1)
        return te.create_schedule(Y.op), [X, Y]

    store(through_tiles, {"n": 60}, {"tile": [-1, 6]})
    return through_tiles


def test_packing_is_proved_right_and_needs_no_check(monkeypatch):
    monkeypatch.setattr(agreement, "check_config", None)
    assert "tile=[-1, 6]" in packed_copy().explain(np.ones(61, "f"))


def test_an_export_takes_for_every_shape_only_what_is_proved(tmp_path, monkeypatch):
    declared, silent = row_sum(no_tail, "declared"), row_sum(undeclared, "silent")
    store(declared, {"M": 4, "K": 256}, {"lanes": [-1, 16]})
    store(silent, {"M": 4, "K": 256}, {"lanes": 16})
    registry.export([declared, silent, packed_copy()], tmp_path / "out", name="sums", target="cpu")
    monkeypatch.syspath_prepend(tmp_path / "out")
    sums = importlib.import_module("sums")
    for length in (251, 256):
        x = np.ones((4, length), "f")
        assert sums.declared(x).tolist() == sums.silent(x).tolist() == [length] * 4
    variant, _ = packed_copy().resolve_sizes({"n": 1}, Target())
    assert choose(variant, None, 1, [Source("", Store())]).record


@pytest.mark.parametrize(("rows", "borrows"), [(8, True), (9, False), (1024, False), (None, False)])
def test_a_far_shape_does_not_outrank_the_default(rows, borrows):
    shape = {"M": 1, "K": 1024, "N": 1024}
    variant, sizes = ops.gemm.resolve_sizes(shape, Target())
    config = variant.space(variant.templates["packed"], sizes).get(1).to_dict()
    source = Source("", RecordList([record(ops.gemm, shape, config, "packed")]))
    wanted = rows and variant.complete_sizes(
        {**shape, "M": rows}
    )  # None is an export's generic kernel
    assert bool(choose(variant, wanted, 1, [source]).record) == borrows
