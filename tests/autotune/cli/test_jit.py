"""The command line takes a `jit` function's arguments as shapes."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

pytest_plugins = ["support.tuning_fixtures"]
SOURCE = """\
from registry import jit

@jit
def slopes(x, w, *, by=2):
    return (x[:, 2:] - x[:, :-2]) * w / by
"""


@pytest.fixture
def autotune(command, in_process):
    Path("traced.py").write_text(SOURCE)
    yield lambda line: command(*shlex.split(line), "--from", "traced.py")
    sys.modules.pop("traced", None)


def test_a_function_is_tuned_shown_and_exported(autotune):
    assert "x=SHAPE w=SHAPE by=2" in autotune("list")[1]
    status, _, err = autotune("export slopes")
    assert status and "call it or tune it first" in err

    Path("rows.csv").write_text("op,x,w\nslopes,4x18,16\n")
    (tuned,) = json.loads(autotune("tune --workloads rows.csv --trials 1 --json")[1])
    assert tuned["params"] == {"x": "float32[M,N+2]", "w": "float32[N]", "by": 2}
    assert tuned["sizes"] == {"M": 4, "N": 16}
    assert "measured for this shape" in autotune("show slopes x=4x18 w=16")[2]
    assert json.loads(autotune("bench slopes x=4x18 w=16 --json")[1])[0]["tuned"]
    status, _, err = autotune("show slopes x=4x18 w=15")
    assert status and "traced.py, line 5" in err and "(4,16) (15,)" in err

    assert autotune("export slopes x=2x3 w=int8[] by=4 --target cpu")[0] == 0
    assert "myops_slopes_float32_MxNp2_float32_N(" in Path("build/myops.h").read_text()
    library = runpy.run_path("build/myops.py")
    slopes, x = library["operators"]["slopes"], np.float32([[1, 2, 4, 8]])
    assert slopes(x, x[0, :2]).tolist() == [[1.5, 6]]
    assert slopes(x, np.array(2, np.int8), by=4).tolist() == [[1.5, 3]]
    with pytest.raises(library["Error"]):  # which the trace's slices don't allow
        slopes(x[:, :1], x[0, :0])


def test_a_gradient_is_found_by_its_name(autotune):
    (tuned,) = json.loads(autotune("tune slopes_grad x=4x18 w=16 wrt=w --trials 1 --json")[1])
    assert tuned["params"] == {"x": "float32[M,N+2]", "w": "float32[N]", "by": 2, "wrt": ["w"]}
    assert "measured for this shape" in autotune("show slopes_grad x=4x18 w=16 wrt=w")[2]
    assert "slopes_grad" in autotune("best")[1]
    status, _, err = autotune("show slopes_grad x=4x18 w=16 wrt=z")
    assert status and "wrt may list x, w, not 'z'" in err
