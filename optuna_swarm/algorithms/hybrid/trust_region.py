"""Steps of a quadratic around the best trial, which come before a search in a space of floats.

They need no probes and no rounds, so they keep free workers busy. Each gain earns a few more, so a
rough objective loses next to no trial. One worker takes them only where the quadratic is as good as
exact: elsewhere they lead to a valley's floor, from which BFGS is slower than from its side.

As in NEWUOA (Powell, 2006), each trial is both a step and evidence. But the fit is a weighted
regression, made anew each time, so no worker waits for another. A step follows a draw from the
fit's uncertainty, which sends it where the neighbours say too little.

s      a neighbour's offset from the centre, in units of the distance of the nearest ones
dy     how much higher its value is, in units in which a low curvature is 1
g, H   the gradient and the Hessian at the centre: dy = g s + s H s / 2, up to the remainder
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from optuna_swarm.algorithms.base import Array, Context, Observation, Proposal, positions, reflect
from optuna_swarm.algorithms.hybrid.state import Bid, State
from optuna_swarm.algorithms.notes import Note, Source

# With more floats than this, a quadratic has too many coefficients.
_MOST_FLOATS = 10
# The first step needs this many trials, and two more for each parameter.
_STARTUP = 6
# This many rounds may pass without a gain, and one more for each gain so far.
_FIRST_MISSES = 4
# A quadratic counts as exact if it predicts a left-out neighbour with this relative error.
_EXACT = 0.01
# After this many rounds for each coefficient, with several workers or one, BFGS is the surer way.
_LONGEST, _LONGEST_ALONE = 5, 3
# The radius is a multiple of the last strides, shrinks with each round that misses, and is capped.
_GROWTH, _SHRINKAGE, _WIDEST = 2.5, 0.6, 0.3
# The logarithm of the radius has this deviation, so that steps side by side differ.
_SPREAD = 0.5
# A gain by so short a step leaves BFGS only to confirm the optimum.
_SETTLED = 1e-7

# The quadratic is fitted to this many neighbours for each coefficient.
_NEIGHBOURS = 3
# The remainder has this cubic part even along a valley, where dy is 0.
_CUBIC = 0.01
# Cross terms are penalised more, so that with few neighbours parameters are taken not to interact.
_RIDGE, _CROSS_RIDGE = 3e-4, 100.0
# A step follows a draw of the coefficients with this share of the fit's deviation.
_DOUBT = 0.7
# The shifts of the Hessian's eigenvalues that are tried, to keep a step within the radius.
_SHIFTS = np.logspace(-6, 0, 60)


@dataclass
class TrustRegion:
    state: State
    is_enabled: bool

    def bid(self, context: Context) -> Bid | None:
        """While such steps are promising, they expect to outpace any search that might begin."""
        state = self.state
        if not (self.is_enabled and _is_promising(state, context)):
            return None
        working = len(context.running_from(Source.TRUST_REGION))
        if working < _width(state) and _is_informed(state, _window(state, state.ledger.newest + 1)):
            return Bid(pace=math.inf, claim=1.0)
        has_workers_for_a_search = state.ledger.workers.count() > 2 * _width(state)
        return None if has_workers_for_a_search else Bid(pace=math.inf)

    def propose(self, context: Context) -> Proposal:
        state, rng = self.state, context.rng
        window = _window(state, state.ledger.newest + 1)
        records = _records(state, window)
        best, earlier = records[-1], records[-2:-5:-1]
        model = TaylorModel(best, _evidence(window))
        strides = (math.dist(best.x, record.x) / age for age, record in enumerate(earlier, 1))
        radius = _GROWTH * max(strides, default=_WIDEST)
        radius *= _SHRINKAGE ** (_misses(window, best) / _workers(state))
        radius = max(min(radius, _WIDEST), 0.15 * model.spacing)
        is_beside_others = context.number > len(state.ledger.trials)
        x = model.step(radius * rng.lognormal(0, _SPREAD * is_beside_others), rng)
        if (length := math.dist(x, best.x)) < 1e-3 * model.spacing:
            x = reflect(x + 0.03 * model.spacing * rng.standard_normal(len(x)))
        elif is_beside_others:  # an exact fit would send them all to one point
            x += max(1e-3 * length, 1e-13) * rng.standard_normal(len(x))
        return Proposal(x.clip(0.0, 1.0), Note("model", radius=float(f"{radius:.3g}")), best.x)


def _is_promising(state: State, context: Context) -> bool:
    """Tell whether such steps have gained often enough to go on, or are yet to be tried."""
    ledger, size, best = state.ledger, state.cube.size, state.ledger.incumbent
    if best is None or not _suits(state, context, best):
        return False
    workers = _workers(state)
    if workers == 1 and ledger.endings:
        return False
    if best.number <= ledger.newest - _window_length(size, workers):
        return False
    window = _window(state, ledger.newest + 1)
    if workers == 1 and (best.gradient is not None or not _is_informed(state, window)):
        return False
    records = _records(state, window)
    if len(records) > 1 and math.dist(best.x, records[-2].x) < _SETTLED:
        return False
    if sum(map(_is_step, window)) / workers >= _longest(workers) * coefficients(size):
        return False
    if workers == 1:
        return _misses(window, best) <= size and TaylorModel(best, _evidence(window)).error < _EXACT
    if _is_in_batch(state, context):  # then no worker loses time to a search's rounds
        return False
    gains = sum(map(_is_step, records))
    return _misses(window, best) < (_FIRST_MISSES + min(gains, 2 * size)) * workers


def first_curvature(state: State, start: Observation) -> Array | None:
    """Return the Hessian for a search that goes on from such a step.

    All earlier trials must have finished before it, or replays would not agree.
    """
    if not _is_step(start) or start.note.busy or not _is_plain(state, start):
        return None
    evidence = _evidence(_window(state, start.number, workers=1))
    is_determined = len(evidence) > coefficients(state.cube.size)
    return TaylorModel(start, evidence).hessian if is_determined else None


def _suits(state: State, context: Context, best: Observation) -> bool:
    movable = context.movable
    if movable is None or best.note.is_external or not state.ledger.is_new(best):
        return False
    is_outage = context.failing() > 1 + 2 * _workers(state)
    return _is_plain(state, best) and bool(movable.all()) and not is_outage


def _is_informed(state: State, window: list[Observation]) -> bool:
    best = state.ledger.incumbent
    unknowns = 0 if best and best.gradient is not None else 2 * state.cube.size
    return sum(trial.usable for trial in window) >= _STARTUP + unknowns


def _is_plain(state: State, trial: Observation) -> bool:
    cube = state.cube
    if not 0 < cube.size <= _MOST_FLOATS or cube.is_limited or trial.constraints or trial.fit:
        return False
    return bool((trial.active & cube.continuous).all()) and trial.merit == trial.value


def _is_in_batch(state: State, context: Context) -> bool:
    """Tell whether this trial or a running one, other than the first, found all workers idle."""
    others = (not note.busy for number, note in context.running.items() if number)
    return context.number == len(state.ledger.trials) or any(others)


def _workers(state: State) -> int:
    return min(state.ledger.workers.count(), _width(state))


def _width(state: State) -> int:
    """Return how many such steps are of use side by side."""
    return 2 * state.cube.size


def _longest(workers: int) -> int:
    return _LONGEST if workers > 1 else _LONGEST_ALONE


def _window(state: State, end: int, workers: int | None = None) -> list[Observation]:
    """Return the last finished trials before the number ``end``, oldest first."""
    numbers = range(max(end - _window_length(state.cube.size, workers or _workers(state)), 0), end)
    return [trial for number in numbers if (trial := state.ledger.trials.get(number))]


def _window_length(size: int, workers: int) -> int:
    return workers * ((max(_longest(workers), _NEIGHBOURS) + 1) * coefficients(size) + _STARTUP)


def _records(state: State, window: list[Observation]) -> list[Observation]:
    return [record for record in state.gains.records if record.number >= window[0].number]


def _is_step(trial: Observation) -> bool:
    return trial.note.source is Source.TRUST_REGION


def _evidence(window: list[Observation]) -> list[Observation]:
    return [trial for trial in window if trial.usable and trial.note.role != "probe"]


def _misses(window: list[Observation], best: Observation) -> int:
    return sum(_is_step(trial) and trial.number > best.number for trial in window)


def coefficients(size: int) -> int:
    return size * (size + 3) // 2


class TaylorModel:
    """A quadratic around a trial. ``others`` must be usable, and not all at the centre's place."""

    def __init__(self, centre: Observation, others: Sequence[Observation]) -> None:
        self._x, n = centre.x, len(centre.x)
        distances = np.linalg.norm(positions(others) - centre.x, axis=1)
        order = np.argsort(distances, kind="stable")
        order = order[distances[order] > 0][: _NEIGHBOURS * coefficients(n)]
        near = [others[i] for i in order]
        self.spacing = float(np.median(distances[order[: 2 * n]]))
        """How far the nearest neighbours are."""
        s, r = (positions(near) - centre.x) / self.spacing, distances[order] / self.spacing
        dy = np.array([trial.value / 2 - centre.value / 2 for trial in near])
        largest = np.abs(dy).max() or 1.0
        low, high = np.quantile(np.abs(dy / largest) / r**2, [0.25, 0.75]) + 1e-9
        dy, self._unit = dy / largest / low, largest * low

        remainder = r * (np.abs(dy) + _CUBIC * r**2)
        rows, targets = [_terms(s) / remainder[:, None]], [dy / remainder]
        for trial in (centre, *near[: 2 * n + 2]):
            if trial.gradient is not None and np.isfinite(trial.gradient).all():
                offset = (trial.x - centre.x) / self.spacing
                error = 3 * max(offset @ offset, 1e-4 * r[0] ** 2)
                # A central difference of a quadratic is exact.
                rows.append((_terms(offset + np.eye(n)) - _terms(offset - np.eye(n))) / 2 / error)
                targets.append(trial.gradient / self._unit / 2 * self.spacing / error)
        ridge = np.repeat([0.1, 1.0, _CROSS_RIDGE], [n, n, coefficients(n) - 2 * n])
        matrix = np.vstack([*rows, np.diag(ridge * _RIDGE * self.spacing * low / high)])
        target = np.nan_to_num(np.concatenate([*targets, 0 * ridge])).clip(-1e100, 1e100)
        basis, self._factor = np.linalg.qr(matrix)
        self._weights = solve_triangular(self._factor, target @ basis)
        misses = matrix @ self._weights - target
        self._misfit = np.linalg.norm(misses) / sum(map(len, rows)) ** 0.5
        left_out = misses[: len(s)] / np.maximum(1 - (basis[: len(s)] ** 2).sum(axis=1), 1e-15)
        self.error = float(np.median(np.abs(left_out) / np.maximum(np.abs(targets[0]), 1e-100)))
        """By what share of its dy a neighbour is typically missed, if it is left out of the fit."""

    @property
    def hessian(self) -> Array:
        """On the unit cube, in the objective's units."""
        with np.errstate(over="ignore"):
            return self._derivatives(self._weights)[1] * float(self._unit) * 2 / self.spacing**2

    def step(self, radius: float, rng: np.random.Generator) -> Array:
        """Return the lowest point within ``radius``: Nocedal and Wright, Section 4.3."""
        doubt = solve_triangular(self._factor, rng.standard_normal(len(self._weights)))
        g, hessian = self._derivatives(self._weights + _DOUBT * self._misfit * doubt)
        free = ~(((self._x <= 0) & (g > 0)) | ((self._x >= 1) & (g < 0)))
        x, reach = self._x.copy(), radius / self.spacing
        if g[free].any():
            curvatures, axes = np.linalg.eigh(hessian[np.ix_(free, free)])
            slopes = g[free] @ axes
            shifts = np.linalg.norm(slopes) / reach * _SHIFTS
            steps = -slopes / (curvatures - min(curvatures[0], 0.0) + shifts[:, None])
            is_within = np.linalg.norm(steps, axis=1) <= reach * (1 + 1e-9)
            x[free] += self.spacing * axes @ steps[is_within.argmax()]
        return x.clip(0.0, 1.0)

    def _derivatives(self, weights: Array) -> tuple[Array, Array]:
        n = len(self._x)
        upper = np.diag(weights[n : 2 * n] / 2)
        upper[np.triu_indices(n, 1)] = weights[2 * n :]
        return weights[:n], upper + upper.T


def _terms(s: Array) -> Array:
    i, j = np.triu_indices(s.shape[1], 1)
    return np.hstack([s, s * s / 2, s[:, i] * s[:, j]])
