"""A formula to differentiate is a random formula in float64, with more math and more layers."""

from fuzz.formulas.generate import RandomFormula

DTYPES = (*["float64"] * 14, "int32", "int64", "uint8", "bool")

_MATH = (
    *("1 / (1 + np.exp(-{a}))", "{a} / (1 + np.exp(-{a})) * {b}", "np.logaddexp({a}, {b})"),
    *("np.tan(np.tanh({a}))", "np.arcsin(np.sin({a}) / 2)", "np.arccos(np.sin({a}) / 2)"),
    *("np.sinh(np.sin({a}))", "np.cosh(np.cos({a}))", "np.arcsinh({a})", "np.exp2(np.sin({a}))"),
    *("np.arccosh({a} * {a} + 2)", "np.arctanh(np.sin({a}) / 2)", "np.log2({a} * {a} + 1)"),
    *("np.log10({a} * {a} + 1)", "np.arctan2({a}, {b} * {b} + 1)", "np.copysign({a}, {b})"),
    *("np.fmod({a}, {b} * {b} + 1)", "np.cbrt({a} * {a} + 1)", "abs({a}) ** 1.5", "{a} ** 5"),
    *("np.where({a} > 0, np.log({a}), {b})", "np.fmax({a}, {b})", "np.maximum({a}, 0) * {b}"),
)
_LAYERS = (
    "np.exp({a} - {peak}) / np.exp({a} - {peak}).sum({axis})",
    "np.log(np.exp({a} - {peak}).sum({axis})) + {peak}",
    "{a} - {peak} - np.log(np.exp({a} - {peak}).sum({axis}))",
    "np.exp({a} - {peak}).sum({axis})",
    "{a} / np.sqrt(np.mean({a} * {a}, {axis}) + 0.1) * {b}",
    "({a} - {a}.mean({axis})) / np.sqrt({a}.var({axis}) + 0.1)",
)
_VIEWS = (
    *("np.repeat({a}, 2, {axis})", "np.tile({a}, 2)", "np.flip({a}, {axis})", "np.diagonal({a})"),
    *("np.pad({a}, 3, 'symmetric')", "np.diff({a}, axis={axis})", "np.convolve({a}, {a}[:2])"),
    "np.take_along_axis({a}, np.argmax({a}, {axis}, keepdims=True), {axis})",
)


class DifferentiableFormula(RandomFormula):
    def __init__(self, rng):
        super().__init__(rng, DTYPES)

    def _math(self, a):
        if self._chance(0.5):
            return self._add_one_of(_MATH, a, is_rounded=True)
        return super()._math(a)

    def _norm(self, a):
        if self._chance(0.3):
            return super()._norm(a)
        axis = f"axis={self._axis(a)}, keepdims=True"
        form = self.rng.choice(_LAYERS).format(a=a, b="{b}", axis=axis, peak=f"{a}.max({axis})")
        return self._add_one_of([form], a, is_rounded=True)

    def _transpose(self, a):
        if self._chance(0.4):
            return super()._transpose(a)
        return self._add(self.rng.choice(_VIEWS).format(a=a, axis=self._axis(a)))

    def _scan(self, a):
        if self._chance(0.6):
            return super()._scan(a)
        forms = "np.cumprod(1 + np.sin({}) / 4, {})", "np.maximum.accumulate({}, {})"
        return self._add(self.rng.choice(forms).format(a, self._axis(a)), is_rounded=True)
