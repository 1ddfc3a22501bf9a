"""A slice of the fuzzer of gradients passes, and it tells a wrong gradient from a kink."""

from dataclasses import replace

import numpy as np
import pytest

from fuzz.gradients import check as gradients
from fuzz.gradients.differences import differences
from tensorc.autodiff import derivatives


def case_of(source):
    return gradients.Gradient(source, {"x0": "float64"}, ({"x0": (5,)},))


@pytest.mark.parametrize(
    "seed", [1, 2, *[pytest.param(n, marks=pytest.mark.slow) for n in (0, 3, 4, 5)]]
)
def test_random_formulas_agree_with_finite_differences(seed):
    outcome = gradients.judge(case := replace(gradients.generate(seed), with_torch=False))
    assert outcome.verdict == "right", f"{outcome.detail}\n\n{case}"


@pytest.mark.slow
def test_a_random_formula_passes_torchs_gradcheck():
    pytest.importorskip("torch")
    assert "by torch's gradcheck" in gradients.judge(gradients.generate(6)).ran


def test_a_slightly_wrong_derivative_is_caught(monkeypatch):
    monkeypatch.setitem(derivatives._FACTORS, "tanh", lambda x, y: 1.0001 - y * y)
    assert gradients.judge(case_of("return np.tanh(x0)")).verdict == "wrong"


def test_a_refusal_is_counted_apart(monkeypatch):
    monkeypatch.delitem(derivatives._FACTORS, "sin")
    assert gradients.judge(case_of("return np.sin(x0)")).verdict == "refused"


def test_kinks_and_jumps_are_found():
    (slopes,) = differences(lambda x: [abs(x) + (x >= 1)], [np.array([-2.0, 0, 1])], [np.ones(3)])
    assert slopes.is_kink.tolist() == [False, True, True]
    assert slopes.values[0] == pytest.approx(-1)
