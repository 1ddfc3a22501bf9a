"""A compiled model runs at any dimensions, from any thread, and refuses wrong inputs clearly."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune
from autotune.model.profiling import untimed_profile
from tensorc import ArgumentError
from tensorc.runtime import evaluate_dim, thread_count_of

from support.onnx_graphs import assert_outputs_close, check, model, onnx, random_inputs, reference
from support.requirements import require

LAYERS = "a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) d = MatMul(c, w) y = MatMul(d, w)"
WEIGHTS = (np.random.default_rng(0).standard_normal((24, 24)) / 5).astype(np.float32)


@pytest.fixture(scope="module")
def layers():
    proto = model("float[n,24] x", LAYERS, w=WEIGHTS)
    return proto, autotune.compile(proto, {"n": range(1, 9)})


@pytest.fixture(scope="module")
def lookup():
    body = "[lookup] rows = Gather(table, ids) y = Add(rows, x)"
    return autotune.compile(model("int64[n] ids, float[m,4] x", body, table=(5, 4)))


def test_a_model_lists_its_inputs_and_outputs_and_dimensions(lookup):
    assert lookup.inputs == {"ids": (np.int64, ("n",)), "x": (np.float32, ("m", 4))}
    (y,) = lookup.outputs.values()
    assert (list(lookup.outputs), y.dtype, y.shape[1:]) == (["y"], np.float32, (4,))
    assert lookup.dims == ["n", "m"]


@pytest.mark.parametrize("n", [0, 1, 8, 300, 2])
def test_it_runs_within_its_range_and_beyond(layers, n):
    proto, compiled = layers
    inputs = random_inputs(proto, {"n": n})
    assert_outputs_close(compiled.run(inputs), reference(proto, inputs))


def test_threads_may_run_it_at_once(layers):
    proto, compiled = layers
    feeds = [random_inputs(proto, {"n": 500 + n}, seed=n) for n in range(4)]
    expected = [compiled.run(feed)["y"] for feed in feeds]
    with ThreadPoolExecutor(4) as threads:
        for at, outputs in enumerate(threads.map(compiled.run, feeds * 30)):
            np.testing.assert_array_equal(outputs["y"], expected[at % 4])


def test_views_and_other_byte_orders_are_taken(layers):
    _, compiled = layers
    x = np.arange(24 * 3, dtype=np.float32).reshape(24, 3).T
    expected = compiled.run({"x": x.copy()})["y"]
    for given in (x, x.astype(">f4")):
        np.testing.assert_array_equal(compiled.run({"x": given})["y"], expected)


IDS, X = np.array([0, 1, 2]), np.zeros((3, 4), np.float32)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([IDS, X], r"expected a dict of the inputs \(ids, x\), got list"),
        ({"ids": IDS}, "give a value for x"),
        ({"ids": IDS, "x": X, "z": X}, "the model has no input 'z'; it has ids, x"),
        ({"ids": [0, 1, 2], "x": X}, "ids: expected a NumPy or DLPack array, got list"),
        ({"ids": IDS.astype(np.int32), "x": X}, "ids: expected dtype int64, got int32"),
        ({"ids": IDS, "x": X[0]}, "x: expected rank 2"),
        ({"ids": IDS, "x": X[:, :3]}, r"x: expected shape \(\w, 4\)"),
        (
            {"ids": IDS[:2], "x": X},
            r"the node '\w+' needs \w to equal \w, but .*2 \(axis 0 of ids\)",
        ),
        ({"ids": IDS + 3, "x": X}, "in the kernel of .*'lookup'"),
    ],
)
def test_wrong_inputs_are_refused(lookup, inputs, message):
    with pytest.raises(ArgumentError, match=message):
        lookup.run(inputs)


@pytest.mark.parametrize(("backend", "target"), [("emulator", "cuda"), ("opencl", "opencl")])
def test_it_runs_on_a_gpu(backend, target, monkeypatch):
    require(backend)
    monkeypatch.setenv("TENSORC_EMULATE", "1")
    body = "a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w)"
    proto = model("float[3,6] x", body, w=(6, 6))
    compiled, inputs = autotune.compile(proto, target=target), random_inputs(proto)
    assert_outputs_close(compiled.run(inputs), reference(proto, inputs))


def test_a_model_with_no_inputs_or_kernels_to_speak_of_runs():
    check(model("", "y = Identity(w)", w=(2,)))


def test_an_image_may_have_any_size_that_a_window_fits():
    proto = model("float[1,1,h,w] x", "y = MaxPool<kernel_shape=[4,4]>(x)")
    compiled = check(proto, sizes=[{"h": 4, "w": 9}, {"h": 20, "w": 5}])
    with pytest.raises(ArgumentError, match=r"too small.* h is 1 \(axis 2 of x\)"):
        compiled.run(random_inputs(proto, {"h": 1, "w": 9}))


@pytest.mark.parametrize(
    "last",
    ["y = Concat<axis=0>(x, ones, x)", "y = Shape(ones)", "y = ArgMax(ones)"],
)
def test_a_length_is_checked_even_if_no_buffer_has_it(last):
    body = f"s = Shape(x) d = Sub(s, five) ones = Expand(one, d) {last}"
    compiled = check(model("float[n] x", body, five=[5], one=[1.0]), sizes={"n": 6})
    with pytest.raises(ArgumentError, match="too small"):
        compiled.run({"x": np.ones(5 if "ArgMax" in last else 4, np.float32)})


def test_a_model_keeps_its_weights_when_their_file_is_rewritten(tmp_path):
    proto, x = model("float[512] x", "y = Add(x, w)", w=(512,)), np.zeros(512, np.float32)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    compiled = autotune.compile(tmp_path / "m.onnx")
    before = compiled.run({"x": x})["y"]
    with (tmp_path / "m.data").open("r+b") as file:
        file.write(x.tobytes())
    np.testing.assert_array_equal(compiled.run({"x": x})["y"], before)


def test_a_large_output_reuses_memory_only_once_no_view_of_it_is_left(layers):
    _, compiled = layers
    x = np.ones((1000, 24), np.float32)
    first = compiled.run({"x": x})["y"]
    place, row, values = first.ctypes.data, first[0], first[0].copy()
    del first
    second = compiled.run({"x": -x})["y"]
    assert second.ctypes.data != place and (row == values).all()
    del row
    longer = compiled.run({"x": np.ones((1001, 24), np.float32)})["y"]
    assert longer.ctypes.data == place and longer.flags.writeable


def test_the_arena_that_is_explained_holds_the_kernels_scratch():
    proto = model("float[1,16,32,32] x", "y = Conv<pads=[1,1,1,1]>(x, w)", w=(32, 16, 3, 3))
    compiled = autotune.compile(proto, threads=3)
    program = compiled._main.program
    temporaries, body, task = (
        evaluate_dim(one, {}) for one in (program.arena_bytes, *program.scratch_bytes)
    )
    with thread_count_of(3):
        profile = untimed_profile(program, {}, ())
    assert profile.arena_bytes == temporaries + body + 3 * task > temporaries
