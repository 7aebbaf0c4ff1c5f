"""Standard constrained problems: the CEC 2006 set from pymoo, and classic engineering designs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

EQUALITY = 1e-4
"""As in CEC 2006, h = 0 is met within this. It is written as two inequalities."""


@dataclass
class Problem:
    evaluate: Callable[[np.ndarray], tuple[float, Sequence[float]]]
    """Returns the objective and the constraints."""
    low: Sequence[float]
    high: Sequence[float]
    least: float
    steps: Sequence[float | None] = ()
    """Of the first parameters; the others are continuous."""

    @property
    def target(self) -> float:
        return self.least + 1e-3 * abs(self.least)


def _welded_beam(x):
    h, length, t, b = x
    radius = np.hypot(length, h + t) / 2
    polar = 2 * 2**0.5 * h * length * (length**2 / 12 + (h + t) ** 2 / 4)
    direct, twist = 6000 / (2**0.5 * h * length), 6000 * (14 + length / 2) * radius / polar
    shear = (direct**2 + direct * twist * length / radius + twist**2) ** 0.5
    buckling = 4.013 * 30e6 * t * b**3 / 6 / 196 * (1 - t / 28 * (30 / 48) ** 0.5)
    bar = 0.04811 * t * b * (14 + length)
    limits = shear - 13600, 504000 / (b * t * t) - 30000, 2.1952 / (b * t**3) - 0.25
    others = h - b, 0.10471 * h * h + bar - 5, 0.125 - h, 6000 - buckling
    return 1.10471 * h * h * length + bar, (*limits, *others)


def _pressure_vessel(x):
    shell, head, r, length = x
    cost = 0.6224 * shell * r * length + 1.7781 * head * r * r
    cost += shell**2 * (3.1661 * length + 19.84 * r)
    volume = np.pi * r * r * (length + 4 * r / 3)
    return cost, (0.0193 * r - shell, 0.00954 * r - head, 1296000 - volume)


def _spring(x):
    wire, coil, turns = x
    stress = (4 * coil - wire) * coil / (12566 * wire**3 * (coil - wire)) + 1 / (5108 * wire**2)
    deflection, surge = coil**3 * turns / (71785 * wire**4), 140.45 * wire / (coil**2 * turns)
    return (turns + 2) * coil * wire**2, (1 - deflection, stress - 1, 1 - surge, wire + coil - 1.5)


def _speed_reducer(x):
    z, b, m, l1, l2, d1, d2 = x
    weight = 0.7854 * b * m * m * (3.3333 * z * z + 14.9334 * z - 43.0934)
    weight += -1.508 * b * (d1**2 + d2**2) + 7.4777 * (d1**3 + d2**3)
    ratios = [27 / (b * m * m * z), 397.5 / (b * (m * z) ** 2), m * z / 40, 5 * m / b, b / (12 * m)]
    for length, d, load, limit, k in ((l1, d1, 16.9e6, 110, 1.5), (l2, d2, 157.5e6, 85, 1.1)):
        weight += 0.7854 * length * d * d
        stress = ((745 * length / (m * z)) ** 2 + load) ** 0.5 / (limit * d**3)
        ratios += [1.93 * length**3 / (m * z * d**4), stress, (k * d + 1.9) / length]
    return weight, [ratio - 1 for ratio in ratios]


def _truss(x):
    a, b = x
    shared = 2**0.5 * a * a + 2 * a * b
    stresses = (2**0.5 * a + b) / shared, b / shared, 1 / (a + 2**0.5 * b)
    return 100 * (2 * 2**0.5 * a + b), [2 * stress - 2 for stress in stresses]


_VESSEL = _pressure_vessel, [0.0625, 0.0625, 10, 10], [6.1875, 6.1875, 200, 200]
_REDUCER = _speed_reducer, [17, 2.6, 0.7, 7.3, 7.3, 2.9, 5], [28, 3.6, 0.8, 8.3, 8.3, 3.9, 5.5]
DESIGNS = {
    "welded beam": Problem(_welded_beam, [0.1] * 4, [2, 10, 10, 2], 1.724852),
    "pressure vessel": Problem(*_VESSEL, 5885.3328),
    "spring": Problem(_spring, [0.05, 0.25, 2], [2, 1.3, 15], 0.01266523),
    "speed reducer": Problem(*_REDUCER, 2994.4711),
    "three-bar truss": Problem(_truss, [1e-3] * 2, [1, 1], 263.89584),
}
MIXED = {
    "pressure vessel, stepped plates": Problem(*_VESSEL, 6059.7143, (0.0625, 0.0625)),
    "speed reducer, whole teeth": Problem(*_REDUCER, 2994.4711, (1,)),
}
CEC = [f"g{i:02}" for i in (1, *range(3, 12), *range(13, 17), 18, 19, 21, 23, 24)]
"""Left out: g12, whose optimum is the centre of its box, and the hardest: g02, g17, g20 and g22."""


@cache
def problem(name: str) -> Problem:
    if name not in CEC:
        return (DESIGNS | MIXED)[name]
    from pymoo.problems import get_problem

    source = get_problem(f"g{int(name[1:])}")

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        f, g, h = source.evaluate(np.asarray(x), return_values_of=["F", "G", "H"])
        return float(f[0]), np.r_[g, h - EQUALITY, -h - EQUALITY]

    return Problem(evaluate, source.xl, source.xu, float(source.pareto_front().min()))
