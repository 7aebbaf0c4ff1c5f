"""Synthetic simulators: designs whose constraints are noisy, and stochastic models to calibrate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.local.design_problems import problem

NOISE = 1e-3
"""Of the quantity that a constraint limits, such as a stress."""
LIMITS = {
    "welded beam": [13600, 30000, 0.25, 0, 0, 0, -6000],
    "pressure vessel": [0, 0, -1296000],
    "spring": [-1, 1, -1, 0],
    "speed reducer": [1] * 11,
    "three-bar truss": [2] * 3,
    "g04": [0, 92, -90, 110, -20, 25],
    "g09": [127, 282, 196, 0],
}
"""Each constraint is a quantity minus this limit. One with 0 is geometry, and stays exact."""


def noisy_design(name: str, rng: np.random.Generator) -> Callable:
    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, constraints = problem(name).evaluate(x)
        limits = np.array(LIMITS[name])
        return value, rng.normal(constraints, NOISE * np.abs(constraints + limits) * (limits != 0))

    return evaluate


@dataclass(frozen=True)
class Calibration:
    simulate: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    truth: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    def decode(self, u: np.ndarray) -> np.ndarray:
        return self.low + u * np.subtract(self.high, self.low)

    @cache  # noqa: B019
    def mean(self, *b: float) -> np.ndarray:
        """The same random numbers for every ``b``, so that means can be compared."""
        rng = np.random.default_rng(0)
        return np.mean([self.simulate(np.array(b), rng) for _ in range(200)], axis=0)


_TIMES = np.linspace(0, 6, 30)


def _decay(b, rng):
    return rng.normal(b[0] * np.exp(-b[1] * _TIMES) + b[2], 0.05)


def _oscillator(b, rng):
    return rng.normal(b[0] * np.exp(-b[1] * _TIMES) * np.cos(b[2] * _TIMES + b[3]) + b[4], 0.01)


def _growth(b, rng):
    """Counts, whose noise grows with them."""
    return rng.poisson(b[0] / (1 + np.exp(b[1] * (b[2] - _TIMES)))).astype(float)


def _epidemic(b, rng):
    """A chain-binomial SIR model, whose noise is correlated from day to day."""
    healthy, ill, days = 19_800, 200, []
    for _ in range(30):
        infected = rng.binomial(healthy, -np.expm1(-b[0] * ill / 20_000))
        healthy, ill = healthy - infected, ill + infected - rng.binomial(ill, -np.expm1(-b[1]))
        days.append(ill)
    return np.array(days, float)


CALIBRATIONS = {
    "decay": Calibration(_decay, (3, 0.7, 0.5), (0, 0.05, -2), (10, 3, 2)),
    "oscillator": Calibration(
        _oscillator, (2, 0.4, 2, 0.5, 0.3), (0, 0, 1, -1, -1), (5, 2, 3, 2, 1)
    ),
    "growth": Calibration(_growth, (500, 1.5, 2.5), (100, 0.2, 0), (1500, 4, 6)),
    "epidemic": Calibration(_epidemic, (0.6, 0.2), (0.1, 0.05), (1.5, 0.6)),
}
