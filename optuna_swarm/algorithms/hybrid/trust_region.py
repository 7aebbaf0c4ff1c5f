"""Steps of a quadratic around the best trial, which come before a search in a space of floats.

They need no probes and no rounds, so they keep free workers busy. Each gain earns a few more, so a
rough objective loses next to no trial. One worker takes them only where the quadratic is as good as
exact: elsewhere they lead to a valley's floor, from which BFGS is slower than from its side.
"""

from __future__ import annotations

import math

from optuna_swarm.algorithms.base import Array, Context, Observation, Proposal, reflect
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.algorithms.surrogates.taylor import NEIGHBOURS, TaylorModel, coefficients

_MOST_FLOATS = 10  # with more, a quadratic has too many coefficients
_STARTUP = 6  # trials, beside two for each parameter
_FIRST_MISSES = 4  # rounds without a gain that are allowed before any gain
_EXACT = 0.01  # the relative error with which a left-out neighbour is predicted
_LONGEST, _LONGEST_ALONE = 5, 3  # rounds for each coefficient, after which BFGS is the surer way
_GROWTH, _SHRINKAGE, _WIDEST = 2.5, 0.6, 0.3  # of the radius
_SPREAD = 0.5  # of the radius's logarithm, so that steps side by side differ
_SETTLED = 1e-7  # a gain by so short a step leaves BFGS only to confirm the optimum


def is_promising(state: State, context: Context) -> bool:
    """Tell whether such steps have gained often enough to go on, or are yet to be tried."""
    ledger, size, best = state.ledger, state.cube.size, state.ledger.incumbent
    if best is None or not _suits(state, context, best):
        return False
    workers, window = _workers(state), _window(state, ledger.newest + 1)
    if best not in window or (best.gradient is not None and workers == 1):
        return False
    if workers == 1 and not _is_informed(state, window):
        return False
    records = state.records.since(window[0].number)
    if len(records) > 1 and math.dist(best.x, records[-2].x) < _SETTLED:
        return False
    steps = sum(seen.note.radius > 0 for seen in window) / workers
    if steps >= _longest(workers) * coefficients(size):
        return False
    if workers == 1:
        return _misses(window, best) <= size and TaylorModel(best, _evidence(window)).error < _EXACT
    if _is_in_batch(state, context):  # then no worker loses time to a search's rounds
        return False
    gains = sum(seen.note.radius > 0 for seen in records)
    return _misses(window, best) < (_FIRST_MISSES + min(gains, 2 * size)) * workers


def wants_a_worker(state: State, context: Context) -> bool:
    is_short = sum(note.radius > 0 for note in context.running.values()) < width(state)
    return is_short and _is_informed(state, _window(state, state.ledger.newest + 1))


def width(state: State) -> int:
    """Return how many such steps are of use side by side."""
    return 2 * state.cube.size


def step(state: State, context: Context) -> Proposal:
    rng, window = context.rng, _window(state, state.ledger.newest + 1)
    records = state.records.since(window[0].number)
    best, earlier = records[-1], records[-2:-5:-1]
    model = TaylorModel(best, _evidence(window))
    stride = max((math.dist(best.x, s.x) / k for k, s in enumerate(earlier, 1)), default=_WIDEST)
    radius = _GROWTH * stride * _SHRINKAGE ** (_misses(window, best) / _workers(state))
    radius = max(min(radius, _WIDEST), 0.15 * model.spacing)
    is_beside_others = context.number > len(state.ledger.trials)
    x = model.step(radius * rng.lognormal(0, _SPREAD * is_beside_others), rng)
    if (length := math.dist(x, best.x)) < 1e-3 * model.spacing:
        x = reflect(x + 0.03 * model.spacing * rng.standard_normal(len(x)))
    elif is_beside_others:  # an exact fit would send them all to one point
        x += max(1e-3 * length, 1e-13) * rng.standard_normal(len(x))
    return Proposal(x.clip(0.0, 1.0), Note("model", radius=float(f"{radius:.3g}")), best.x)


def first_curvature(state: State, start: Observation) -> Array | None:
    """Return the Hessian for a search that goes on from such a step.

    All earlier trials must have finished before it, or replays would not agree.
    """
    if not start.note.radius or start.note.busy or not _is_plain(state, start):
        return None
    evidence = _evidence(_window(state, start.number, workers=1))
    is_determined = len(evidence) > coefficients(state.cube.size)
    return TaylorModel(start, evidence).hessian if is_determined else None


def _suits(state: State, context: Context, best: Observation) -> bool:
    movable = context.movable
    if movable is None or not (_is_plain(state, best) and movable.all()):
        return False
    return state.can_start(best, movable) and not context.failing() > 1 + 2 * _workers(state)


def _is_informed(state: State, window: list[Observation]) -> bool:
    best = state.ledger.incumbent
    unknowns = 0 if best and best.gradient is not None else 2 * state.cube.size
    return sum(seen.usable for seen in window) >= _STARTUP + unknowns


def _is_plain(state: State, seen: Observation) -> bool:
    cube = state.cube
    if cube.size > _MOST_FLOATS or cube.known_constraints or seen.constraints or seen.fit:
        return False
    return bool((seen.active & cube.continuous).all()) and seen.merit == seen.value


def _is_in_batch(state: State, context: Context) -> bool:
    """Tell whether this trial or a running one, other than the first, found all workers idle."""
    others = (not note.busy for number, note in context.running.items() if number)
    return context.number == len(state.ledger.trials) or any(others)


def _workers(state: State) -> int:
    return min(state.ledger.workers.count(), width(state))


def _longest(workers: int) -> int:
    return _LONGEST if workers > 1 else _LONGEST_ALONE


def _window(state: State, end: int, workers: int | None = None) -> list[Observation]:
    """Return the last finished trials before the number ``end``, oldest first."""
    workers = workers or _workers(state)
    rounds = (max(_longest(workers), NEIGHBOURS) + 1) * coefficients(state.cube.size) + _STARTUP
    numbers = range(max(end - rounds * workers, 0), end)
    return [seen for number in numbers if (seen := state.ledger.trials.get(number))]


def _evidence(window: list[Observation]) -> list[Observation]:
    return [seen for seen in window if seen.usable and seen.note.role != "probe"]


def _misses(window: list[Observation], best: Observation) -> int:
    return sum(seen.note.radius > 0 and seen.number > best.number for seen in window)
