"""Curve fits: NIST's 27 nonlinear regressions, and ODEs and sums of exponentials of our own."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy import arctan, cos, exp, pi, sin
from scipy.integrate import odeint
from scipy.optimize import least_squares

from benchmarks.common import data_folder


@dataclass
class Problem:
    residuals: Callable[[np.ndarray], np.ndarray]
    best: np.ndarray
    least: float
    """The sum of squares at ``best``."""
    low: np.ndarray
    high: np.ndarray
    errors: np.ndarray | None = None
    """The certified standard errors."""

    @property
    def log(self) -> np.ndarray:
        """A positive range of more than two decades is log-scaled."""
        return (self.low > 0) & (self.high > 100 * self.low)

    @property
    def target(self) -> float:
        """Six digits of the least sum of squares, or the rounding level of residuals near 1."""
        return self.least * (1 + 1e-6) + 1e-14 * self.least**0.5

    def decode(self, u: np.ndarray) -> np.ndarray:
        low, high, log = self.low, self.high, self.log
        linear = low + u * (high - low)
        linear[log] = low[log] * (high[log] / low[log]) ** u[log]
        return linear


def _box(*points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the box that holds each of the points, divided and multiplied by three."""
    corners = np.array([point * factor for point in points for factor in (1 / 3, 3)])
    return corners.min(axis=0), corners.max(axis=0)


def _decays(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in range(0, len(b), 2))


def _peaks(b, x):
    return _decays(b[:2], x) + sum(b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))


def _rational(b, x):
    split = len(b) // 2 + 1
    return np.polyval(b[:split][::-1], x) / (1 + x * np.polyval(b[split:][::-1], x))


def _cycles(b, x):
    waves = ((12, b[1], b[2]), b[3:6], b[6:9])
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in waves)


NIST = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    **dict.fromkeys(("BoxBOD", "Misra1a"), lambda b, x: b[0] * (1 - exp(-b[1] * x))),
    **dict.fromkeys(("Chwirut1", "Chwirut2"), lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x)),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    **dict.fromkeys(("Gauss1", "Gauss2", "Gauss3"), _peaks),
    **dict.fromkeys(("Hahn1", "Kirby2", "Thurber"), _rational),
    **dict.fromkeys(("Lanczos1", "Lanczos2", "Lanczos3"), _decays),
    "MGH09": lambda b, x: b[0] * (x * x + x * b[1]) / (x * x + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, z: b[0] - b[1] * x * exp(-b[2] * z),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
}


def _nist(name: str) -> Problem:
    text = (data_folder() / "nist" / f"{name}.dat").read_text()
    first, second, best, errors = np.loadtxt(re.findall(r"b\d+ =(.*)", text)).T
    least = float(re.findall(r"Residual Sum of Squares:(.*)", text)[0])
    y, *x = np.loadtxt(text.split("Data:")[-1].splitlines()[1:]).T
    y = np.log(y) if name == "Nelson" else y
    return Problem(lambda b: NIST[name](b, *x) - y, best, least, *_box(first, second, best), errors)


def _ode(slopes: Callable, start: list[float], end: float) -> Callable[[np.ndarray], np.ndarray]:
    times = np.linspace(0, end, 21)
    return lambda b: odeint(slopes, start, times, (b,), rtol=1e-10, atol=1e-10)[1:].ravel()


def _predators(y, _, b):
    return b[0] * y[0] - b[1] * y[0] * y[1], b[2] * y[0] * y[1] - b[3] * y[1]


def _epidemic(y, _, b):
    infected, ill = b[0] * y[0] * y[2], b[1] * y[1]
    return b[3] * (1 - sum(y)) - infected, infected - ill, ill - b[2] * y[2]


def _reactions(y, _, b):
    first, second = b[0] * y[0] - b[1] * y[1], b[2] * y[1] / (b[3] + y[1]) - b[4] * y[2]
    return -first, first - second, second - b[5] * y[2]


_TIMES = np.geomspace(0.02, 20, 80)
OWN = {
    "predators (ODE)": (_ode(_predators, [2, 1], 8), [1.1, 0.6, 0.4, 0.9]),
    "epidemic (ODE)": (_ode(_epidemic, [0.98, 0, 0.02], 40), [0.9, 0.4, 0.2, 0.03]),
    "reactions (ODE)": (_ode(_reactions, [1, 0, 0], 12), [1.2, 0.5, 0.8, 0.4, 0.3, 0.15]),
    "3 exponentials": (lambda b: _decays(b, _TIMES), [1, 0.2, 2, 1.5, 1.5, 9]),
    "4 exponentials": (lambda b: _decays(b, _TIMES), [1, 0.1, 2, 0.7, 1.5, 4, 1, 20]),
}


def _own(name: str) -> Problem:
    """The data have noise of deviation 0.002. A guess is off by up to a factor of five."""
    model, truth = OWN[name][0], np.array(OWN[name][1])
    rng = np.random.default_rng(0)
    data = rng.normal(model(truth), 0.002)
    fit = least_squares(lambda b: model(b) - data, truth, xtol=1e-14, ftol=1e-14, gtol=1e-14)
    guess = truth * 5 ** rng.uniform(-1, 1, len(truth))
    return Problem(lambda b: model(b) - data, fit.x, 2 * fit.cost, *_box(guess, fit.x))


@cache
def problem(name: str) -> Problem:
    return _nist(name) if name in NIST else _own(name)
