"""This script fits the polynomials of the CPU's math functions, and prints their tables.

They go in tensorc/lowering/prepare/math_functions.py, but for GELU's, which goes in
tensorc/nn/activations.py. It needs mpmath.
"""

from collections.abc import Callable

import mpmath as mp
import numpy as np

mp.mp.dps = 60
POINTS, ROUNDS = 160, 12


def fit(function: Callable, weight: Callable, low: float, high: float, count: int, dtype) -> list:
    """Returns nearly minimax coefficients for the weighted error, by Lawson's algorithm."""
    xs = [
        low + (high - low) * (1 - mp.cos(mp.pi * (at + 0.5) / POINTS)) / 2 for at in range(POINTS)
    ]
    rows = [[weight(x) * x**power for power in range(count)] for x in xs]
    wanted = [weight(x) * function(x) for x in xs]
    emphasis = [mp.mpf(1)] * POINTS
    for _ in range(ROUNDS):
        scaled = mp.matrix([[e * v for v in row] for e, row in zip(emphasis, rows, strict=True)])
        right = mp.matrix([e * v for e, v in zip(emphasis, wanted, strict=True)])
        found = mp.lu_solve(scaled.T * scaled, scaled.T * right)
        errors = [abs(mp.fdot(row, found) - v) for row, v in zip(rows, wanted, strict=True)]
        emphasis = [e * mp.sqrt(v / max(errors)) for e, v in zip(emphasis, errors, strict=True)]
    return [float(str(dtype(float(value)))) for value in found]


def fit_gelu() -> list:
    """Returns P, where erfc(x / sqrt(2)) = (1 + x P(x))⁻⁸."""

    def tail(x):
        return mp.erfc(x / mp.sqrt(2))

    return fit(
        lambda x: (tail(x) ** -0.125 - 1) / x,
        lambda x: x * max(x, 1) * tail(x) ** 1.125,
        *(0, 6, 8, np.float32),
    )


def main() -> None:
    half = float(mp.log(2)) / 2 * 1.001
    eighth = float(mp.pi) / 4 * 1.02  # of a turn, and what a rounded quotient may add
    for dtype, counts, erf_end in ((np.float32, (5, 3, 9, 3), 4), (np.float64, (11, 7, 24, 6), 6)):
        # expm1(r) = r + r² P(r)
        expm1 = fit(lambda r: (mp.expm1(r) - r) / r**2, abs, -half, half, counts[0], dtype)
        # atanh(s) = s + s³ P(s²)
        atanh = fit(
            lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, abs, 0, 0.0295, counts[1], dtype
        )
        # erfc(x) = exp(-x - x P(x))
        erf = fit(
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            lambda x: x * mp.erfc(x) / mp.erf(x),
            *(0, erf_end, counts[2], dtype),
        )
        # sin(r) = r + r³ P(r²), and cos(r) = 1 - r²/2 + r⁴ P(r²)
        sin = fit(lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z, abs, 0, eighth**2, counts[3], dtype)
        cos = fit(
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            lambda z: z * z,
            *(0, eighth**2, counts[3], dtype),
        )
        tables = {"expm1": expm1, "atanh": atanh, "erf": erf, "sin": sin, "cos": cos}
        print(dtype.__name__, *[f"{name}={tuple(table)}," for name, table in tables.items()])
        # π/2 in parts of 32 bits, whose multiples are exact, and then the rest
        parts, rest = [], mp.pi / 2
        for bits in (32, 53) if dtype is np.float32 else (32, 32, 32, 53):
            parts.append(float(mp.fadd(rest, 0, prec=bits)))
            rest -= parts[-1]
        print(f"half_pi={tuple(parts)}")
    print(f"gelu={tuple(fit_gelu())}")


if __name__ == "__main__":
    main()
