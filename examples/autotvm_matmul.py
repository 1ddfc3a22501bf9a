"""Tunes a matrix product the AutoTVM way. Run it with `autotune run examples/autotvm_matmul.py`."""

import numpy as np
import tvm
from tvm import autotvm, te

LOG = "matmul.log"
SHAPE = 96, 64, 128


@autotvm.template("examples/matmul")
def matmul(rows, depth, columns, dtype):
    left = te.placeholder((rows, depth), name="left", dtype=dtype)
    right = te.placeholder((depth, columns), name="right", dtype=dtype)
    k = te.reduce_axis((0, depth), name="k")
    product = te.compute(
        (rows, columns), lambda i, j: te.sum(left[i, k] * right[k, j], axis=k), name="product"
    )
    s = te.create_schedule(product.op)
    i, j = s[product].op.axis

    cfg = autotvm.get_config()
    cfg.define_split("rows", i, num_outputs=2, max_factor=8)
    cfg.define_split("columns", j, num_outputs=2, filter=lambda split: 8 <= split.size[1] <= 32)
    cfg.define_knob("unroll", [False, True])

    tile_i, row = cfg["rows"].apply(s, product, i)
    tile_j, column = cfg["columns"].apply(s, product, j)
    s[product].reorder(tile_i, tile_j, k, row, column)
    s[product].vectorize(column)
    if cfg["unroll"].val:
        s[product].unroll(row)
    return s, [left, right, product]


task = autotvm.task.create("examples/matmul", args=(*SHAPE, "float32"), target="llvm")
print(task.config_space)

tuner = autotvm.tuner.XGBTuner(task)
tuner.tune(
    n_trial=8,
    measure_option=autotvm.measure_option(autotvm.LocalBuilder(), autotvm.LocalRunner(number=5)),
    callbacks=[autotvm.callback.progress_bar(8), autotvm.callback.log_to_file(LOG)],
)

with autotvm.apply_history_best(LOG) as best, tvm.target.Target("llvm"):
    print("best:", best.query(task.target, task.workload))
    s, tensors = matmul(*SHAPE, "float32")
    function = tvm.build(s, tensors)

random = np.random.default_rng(0)
a = random.random(SHAPE[:2], np.float32)
b = random.random(SHAPE[1:], np.float32)
arrays = [tvm.nd.array(a), tvm.nd.array(b), tvm.nd.empty((SHAPE[0], SHAPE[2]), "float32")]
function(*arrays)
np.testing.assert_allclose(arrays[2].numpy(), a @ b, rtol=1e-4)

timer = function.time_evaluator(function.entry_name, tvm.cpu(), number=100)
print(f"{timer(*arrays).mean * 1e6:.1f} µs")
