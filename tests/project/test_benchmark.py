"""`make bench`'s harness on a tiny list, beside whichever peers are installed."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.numpy_formulas import fault
from registry.store import Record
from tensorc import Target

from support import ROOT

# Every step runs, but none for long. The last argument is the number of peers.
BRIEFLY = f"""
import sys
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
import autotune.tuner.budget, ceilings, matmul, peers
ceilings.FMA_STEPS, ceilings.REPEATS = 1000, 1
matmul.ROUNDS = 2
matmul.TURN_SECONDS = autotune.tuner.budget.SECONDS_PER_FINALIST = 0.001
peers.PEERS[int(sys.argv.pop()):] = []
matmul.main()
"""
HEAD = "op,B,M,K,N,dtype,out_dtype\n"
ROWS = {
    "8×9×10 float32": "gemm,,8,9,10,float32,float32\n",
    "2 of 5×16×8 int8": "batch_matmul,2,5,16,8,int8,int32\n",
}


@pytest.mark.parametrize(("count", "peers"), [(1, 1), pytest.param(2, 3, marks=pytest.mark.slow)])
def test_the_benchmark_reports_every_row_and_writes_its_winners(count, peers, tmp_path):
    rows = dict(list(ROWS.items())[:count])
    (tmp_path / "list.csv").write_text(HEAD + "".join(rows.values()))
    options = "--workloads list.csv --trials 2 --threads 1 --json all.json --records logs"
    command = [sys.executable, "-c", BRIEFLY, *options.split(), str(peers)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for text in (*(f"| {name} |" for name in rows), "| Geometric mean"):
        assert text in done.stdout

    results = json.loads((tmp_path / "all.json").read_text())["rows"]
    assert [{"ours", "NumPy"} <= one["gflops"].keys() for one in results] == [True] * count
    lines = (tmp_path / "logs" / f"{Target().device_name}.jsonl").read_text().splitlines()
    ops = [row.partition(",")[0] for row in rows.values()]
    assert [Record.from_json(line).workload.op for line in lines] == ops


@pytest.mark.slow
def test_the_formulas_benchmark_reports_each_part(tmp_path):
    options = "--rows rotary --trials 1 --threads 1 --rounds 1 --peers numpy --json all.json"
    command = [sys.executable, ROOT / "benchmarks" / "formulas.py", *options.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "jax.jit is in no ratio" in done.stdout and "| Worst row" in done.stdout
    results = json.loads((tmp_path / "all.json").read_text())
    [row] = results["times"]["1"]
    assert row["seconds"].keys() - row["ratios"].keys() == {"NumPy"} and len(row["ratios"]) == 5
    assert list(results["cold"]) == ["rotary"]
    assert [one["Ratio tuned"] > 0 for one in results["computes"].values()] == [True] * 3


def test_a_wrong_result_of_a_formula_is_noticed():
    floats, indices = np.array([1.0, 0.0, -2.0]), np.array([100_000, 3])
    assert fault(floats + 1e-5, floats) is fault(indices, indices) is None
    assert fault([1.0, np.nan, -2.01], floats) == "is wrong in 2 of 3 elements"
    assert fault(indices + 1, indices) == "is wrong in 2 of 2 elements"
    assert "shape" in fault(floats[None], floats)


@pytest.mark.slow
def test_the_benchmark_of_models_reports_speed_and_start_up(tmp_path):
    pytest.importorskip("onnxruntime")
    from support.onnx_graphs import model, onnx

    tiny = model("float[batch,3,224,224] image", "y = MatMul(image, w)", w=(224, 8))
    onnx.save(tiny, tmp_path / "resnet18.onnx")
    options = "--folder . --models resnet18 --threads 1 --time 0 --rounds 1 --warm"
    command = [sys.executable, ROOT / "benchmarks/models.py", *options.split()]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    speed, costs = (line.split("|")[2:-1] for line in printed.splitlines() if "| resnet18" in line)
    assert float(speed[-2]) > 0
    assert float(speed[-1]) < 1e-4
    assert len([float(cell) for cell in costs]) == 7
