"""Problems with many floats or many choices: the data folder's, and synthetic ones like them.

A problem's ``space`` has 0 for each float in [0, 1], and k for each choice among ``range(k)``.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.common import data_folder


class Problem(NamedTuple):
    space: list[int]
    budget: int
    function: Callable[[np.ndarray], float]


def spin_glass(size: int, seed: int) -> Problem:
    couplings = np.triu(np.random.default_rng(seed).standard_normal((size, size)), 1)
    return Problem([2] * size, 300, lambda x: (2 * x - 1) @ couplings @ (2 * x - 1))


def autocorrelation(size: int) -> Problem:
    def minus_merit(x):
        signs = 2.0 * x - 1
        return -(size**2) / 2 / (np.correlate(signs, signs, "full")[size:] ** 2).sum()

    return Problem([2] * size, 300, minus_merit)


def colouring(size: int, colours: int, seed: int) -> Problem:
    """The weight of the edges of a random graph whose ends have one colour."""
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.random((size, size)) * (rng.random((size, size)) < 0.4), 1)
    return Problem([colours] * size, 300, lambda x: weights[x[:, None] == x].sum())


def wind_farm(turbines: int, seed: int) -> Problem:
    """The power that turbines lose in each other's wakes, over eight winds."""
    angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, 8)
    winds = np.exp(1j * angles)[:, None, None]

    def loss(x):
        places = x[::2] + 1j * x[1::2]
        offsets = (places[:, None] - places) / winds
        width = 0.03 + 0.1 * offsets.real.clip(0)
        is_behind = (offsets.real >= 0) & ~np.eye(turbines, dtype=bool)
        wakes = is_behind * (np.abs(offsets.imag) < width) * 0.6 * (0.03 / width) ** 2
        return 100 * (1 - ((1 - np.sqrt((wakes**2).sum(axis=2))).clip(0) ** 3).mean())

    return Problem([0] * 2 * turbines, 400, loss)


def robot_arm(joints: int, seed: int) -> Problem:
    """How far an arm's tip is from its target, plus a price for each joint inside an obstacle."""
    rng = np.random.default_rng(seed)
    obstacles, rest = rng.uniform(-0.6, 0.6, (25, 2)) @ [1, 1j], rng.uniform(0.3, 0.7, joints)

    def loss(x):
        places = np.cumsum(np.exp(1j * np.cumsum(2.5 * (x - rest)))) / joints
        hits = (np.abs(places[:, None] - obstacles) < 0.06).sum()
        return 5 * abs(places[-1] - (0.5j - 0.3)) + 0.2 * hits + 2 * np.abs(np.diff(x)).mean()

    return Problem([0] * joints, 400, loss)


def route(waypoints: int, seed: int) -> Problem:
    """The cost of a smooth curve, fitted to some waypoints, that should cross a field of rocks."""
    rng = np.random.default_rng(seed)
    rocks = rng.uniform(0.12, 0.88, (45, 2)) @ [1, 1j]
    curve = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, 300), 4)

    def loss(x):
        places = 1.3 * (x[::2] + 1j * x[1::2]) - (0.15 + 0.15j)
        along = np.cumsum(np.abs(np.diff(places, prepend=places[0])) + 1e-9)
        basis = np.polynomial.chebyshev.chebvander(2 * along / along[-1] - 1, 4)
        path = curve @ np.linalg.lstsq(basis, places, rcond=None)[0]
        is_blocked = (np.abs(path[1:, None] - rocks) < 0.035).any(axis=1)
        ends = abs(path[0] - (0.1 + 0.9j)) + abs(path[-1] - (0.95 + 0.1j))
        return np.abs(np.diff(path)) @ (0.2 + 15 * is_blocked) + 12 * ends

    return Problem([0] * 2 * waypoints, 400, loss)


def mixed_bowl(floats: int, choices: int, seed: int) -> Problem:
    """A rippled bowl whose centre and height depend on the choices."""
    rng = np.random.default_rng(seed)
    shifts, prices = rng.normal(0, 0.04, (choices, 4, floats)), rng.random((choices, 4))
    centre = rng.uniform(0.2, 0.8, floats)

    def loss(x):
        made = np.arange(choices), x[floats:].astype(int)
        z = x[:floats] - centre - shifts[made].sum(axis=0)
        return 3 * z @ z + 0.05 * (1 - np.cos(30 * z)).sum() + 0.5 * prices[made].sum()

    return Problem([0] * floats + [4] * choices, 300, loss)


_IN_THE_DATA = ("rover60", "hartmann100", "labs50", "pest25")
_SYNTHETIC = {
    "spin glass 48": lambda: spin_glass(48, 1),
    "colouring 30": lambda: colouring(30, 4, 1),
    "wind farm 50": lambda: wind_farm(25, 1),
    "robot arm 40": lambda: robot_arm(40, 1),
    "mixed bowl 32": lambda: mixed_bowl(20, 12, 1),
}
_FOR_TUNING = {
    "autocorrelation 41": lambda: autocorrelation(41),
    "spin glass 36": lambda: spin_glass(36, 0),
    "colouring 24": lambda: colouring(24, 3, 0),
    "wind farm 40": lambda: wind_farm(20, 0),
    "robot arm 56": lambda: robot_arm(56, 0),
    "route 48": lambda: route(24, 0),
    "mixed bowl 24": lambda: mixed_bowl(14, 10, 0),
}
REPORTED = [*_IN_THE_DATA, *_SYNTHETIC]
FOR_TUNING = list(_FOR_TUNING)


@functools.cache
def problem(name: str) -> Problem:
    if name not in _IN_THE_DATA:
        return (_SYNTHETIC | _FOR_TUNING)[name]()
    spec = importlib.util.spec_from_file_location("spaces", data_folder() / "spaces/problems.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found = module.PROBLEMS[name]()
    return Problem(found.space, found.budget, found)
