"""Print the coefficients of the rational approximations in core/formulas.py and cpu/approximations.py.

Usage: uv run python -m tools.fit_special
"""

import math

import numpy as np


def fit(function, stop, degrees, start=0.0):
    """P/Q on start..stop with Q(0) = 1, exact at 0, and nearly minimax in relative error.

    Each round solves the linearised problem P - fQ = 0 by least squares, then gives more weight
    to the points that fit worst (Lawson's iteration).
    """
    x = start + (stop - start) * np.sin(np.linspace(0, np.pi / 2, 4000)) ** 2
    f = np.array([function(value) for value in x])
    above, below = (x[:, None] ** np.arange(1, degree + 1) for degree in degrees)
    weights, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(200):
        scale = np.sqrt(weights) / (f * denominator)
        system = np.hstack([above, -f[:, None] * below]) * scale[:, None]
        norms = np.linalg.norm(system, axis=0)
        p, q = np.split(np.linalg.lstsq(system / norms, (f - function(0.0)) * scale)[0] / norms, [degrees[0]])
        denominator = 1 + below @ q
        error = np.abs((function(0.0) + above @ p) / denominator / f - 1)
        weights *= error / (weights @ error)
    return [function(0.0), *p], [1.0, *q], error.max()


def erf_over_x(square):
    return math.erf(math.sqrt(square)) / math.sqrt(square) if square else 2 / math.sqrt(math.pi)


def scaled_erfc(x):
    return math.erfc(x) * math.exp(x * x)


def tanh_over_x(square):
    return math.tanh(math.sqrt(square)) / math.sqrt(square) if square else 1.0


PROBLEMS = {
    "ERF": (erf_over_x, 15.0, (5, 5)),
    "ERFC": (scaled_erfc, 10.1, (4, 5)),
    "TANH": (tanh_over_x, 81.0, (4, 4)),
    "EXP": (lambda r: 2 * math.exp(r), 0.3466, (5, 0), -0.3466),
}
for name, problem in PROBLEMS.items():
    *polynomials, worst = fit(*problem)
    print(f"# {name}: relative error {worst:.1e} before rounding")
    for part, coefficients in zip("PQ", polynomials, strict=True):
        print(f"_{name}_{part} = ({', '.join(str(np.float32(c)) for c in coefficients)})")
