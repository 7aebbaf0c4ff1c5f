"""From a sheet's experiments to a study, and from the sampler's proposals to rows worth running."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import moocore
import numpy as np
from optuna import Study
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from optuna_swarm.cli.problem_file import Distribution, Params, Problem, exact
from optuna_swarm.cli.sheet import Experiment
from optuna_swarm.samplers.records import CONSTRAINTS_KEY
from optuna_swarm.samplers.space import Axis

RESOLUTION = 0.01
"""Two rows look the same unless a choice differs, or a number by this share of its range."""

# No local search ever starts, since its finite-difference probes are near-copies by design.
_NO_LOCAL_SEARCH = 10**9
# The sampler takes a long study for a cheap objective, and then saves on its model. So it is shown
# only this many best and latest experiments, which are as many as the model would use.
_BEST, _LATEST = 80, 80
# After this many near-copies in a row, the last one is moved at random, ever further.
_PROPOSALS = 3
_RADII = np.geomspace(RESOLUTION, 1, 300)


def in_order_of_trials(problem: Problem, experiments: Sequence[Experiment]) -> list[Experiment]:
    """Return the finished experiments, and then the running ones.

    The order of the rows is taken for their order in time. Sorted by a result they would show a
    drift that is not there, so then they are shuffled.
    """
    finished = [each for each in experiments if each.results or each.has_failed]
    for name in problem.results:
        values = [each.results[name] for each in finished if each.results]
        if len({a < b for a, b in pairwise(values) if a != b}) == 1:
            finished.sort(key=lambda each: _checksum(each.params))
    return finished + [each for each in experiments if not (each.results or each.has_failed)]


def with_held_as_given(problem: Problem, experiments: Sequence[Experiment]) -> Problem:
    """Where a range has shrunk to one value, let the model see the rows that had other values."""
    space, given = dict(problem.space), dict(problem.given)
    for name, each in problem.space.items():
        if isinstance(each, CategoricalDistribution) or not each.single():
            continue
        values = [each.low, *(experiment.params[name] for experiment in experiments)]
        is_amount = any(name in mixture.names for mixture in problem.mixtures)
        low = each.low if is_amount else min(values)  # which says whether an amount is in use
        if low < max(values):
            space[name] = FloatDistribution(low, max(values), log=each.log and low > 0)
            given[name] = each.low
    return replace(problem, space=space, given=given)


def as_study(problem: Problem, experiments: Sequence[Experiment]) -> Study:
    """Return a study with a trial for each experiment, in the same order."""
    return problem.study_of(_as_trial(problem, each) for each in experiments)


def _as_trial(problem: Problem, experiment: Experiment) -> FrozenTrial:
    if results := experiment.results:
        trial = create_trial(
            values=problem.values(results),
            user_attrs={"results": results},
            system_attrs={CONSTRAINTS_KEY: problem.constraints(results)} if problem.limits else {},
        )
    else:
        trial = create_trial(state=TrialState.FAIL if experiment.has_failed else TrialState.RUNNING)
    trial.params = experiment.params
    return trial


def next_rows(
    problem: Problem, experiments: Sequence[Experiment], count: int, seed: int
) -> list[Params]:
    """Return so many new settings, or fewer if no more can be told from those that are taken."""
    # Dropped proposals use up trial numbers, so with one seed the next call would draw them again.
    seed = _checksum([seed, *(each.params for each in experiments)])
    study = as_study(problem, _for_the_sampler(problem, experiments))
    study.sampler = problem.sampler(seed, n_startup_trials=_NO_LOCAL_SEARCH)
    rng = np.random.default_rng(seed)
    taken = np.reshape([_place(problem, e.params) for e in experiments], (-1, len(problem.space)))

    def is_new(params: Params) -> bool:
        distances = np.abs(taken - _place(problem, params)).max(axis=1)
        return bool((distances > 0.999 * RESOLUTION).all()) and meets_mixtures(problem, params)

    rows: list[Params] = []
    while len(rows) < count:
        candidates = (rounded(problem, params) for params in _candidates(problem, study, rng))
        if (row := next(filter(is_new, candidates), None)) is None:
            break
        rows.append(row)
        taken = np.vstack([taken, _place(problem, row)])
    return rows


def _for_the_sampler(problem: Problem, experiments: Sequence[Experiment]) -> list[Experiment]:
    """Return the best experiments and the latest ones, which include those that are running."""
    measured = {each.row: each.results for each in experiments if each.results}
    if len(experiments) <= _BEST + _LATEST or not measured:
        return list(experiments)
    signs = [1 if direction == "minimize" else -1 for direction in problem.directions.values()]
    ranks = moocore.pareto_rank(np.multiply(signs, [problem.values(r) for r in measured.values()]))
    violations = [sum(max(c, 0) for c in problem.constraints(r)) for r in measured.values()]
    best = sorted(zip(violations, ranks, measured, strict=True))[:_BEST]
    kept = {row for _, _, row in best} | {each.row for each in experiments[-_LATEST:]}
    return [each for each in experiments if each.row in kept]


def _candidates(problem: Problem, study: Study, rng: np.random.Generator) -> Iterator[Params]:
    """Yield settings for one row. A dropped one stays running, so the model looks elsewhere."""
    for _ in range(_PROPOSALS):
        if problem.given:
            study.enqueue_trial(problem.given)
        params = study.ask(dict(problem.space)).params
        yield params
    chosen = {name: each for name, each in problem.space.items() if name not in problem.given}
    axes = {name: Axis(each) for name, each in chosen.items() if not each.single()}
    for mixture in problem.mixtures:  # only those amounts move that rounding can balance again
        for name in set(mixture.names) & axes.keys():
            if axes[name].step or (mixture.at_most and params[name] <= axes[name].low):
                del axes[name]
    for radius in _RADII:
        yield params | {
            name: axis.decode(np.clip(rng.normal(axis.encode(params[name]), radius), 0, 1))
            for name, axis in axes.items()
        }


def rounded(problem: Problem, params: Params) -> Params:
    """Round a setting as a person can set it. A mixture's largest amounts make up its total."""
    row = problem.tidy(params)
    floats = {
        name: each
        for name, each in problem.space.items()
        if isinstance(each, FloatDistribution) and not each.step and name not in problem.given
    }
    row |= {name: _round(params[name], each) for name, each in floats.items()}
    for mixture in problem.mixtures:
        in_use = [n for n in mixture.names if n in floats and params[n] > floats[n].low]
        for name in sorted(in_use, key=lambda name: -params[name]):
            rest = exact(mixture.total) - sum(exact(row[n]) for n in mixture.names if n != name)
            row[name] = min(max(float(rest), floats[name].low), floats[name].high)
    return row


def meets_mixtures(problem: Problem, params: Params) -> bool:
    for mixture in problem.mixtures:
        used = sum(params[name] > Axis(problem.space[name]).low for name in mixture.names)
        total = math.fsum(params[name] for name in mixture.names)
        if not math.isclose(total, mixture.total) or used > (mixture.at_most or used):
            return False
    return True


def _round(value: float, distribution: FloatDistribution) -> float:
    """Round to the largest of 1, 2 or 5 times a power of ten that the resolution allows."""
    low, high = distribution.low, distribution.high
    if not low < value < high:
        return min(max(value, low), high)
    most = RESOLUTION * (value * math.log(high / low) if distribution.log else high - low)
    power = Decimal(10) ** math.floor(math.log10(most) + 1e-9)
    step = next(n * power for n in (5, 2, 1) if n * power <= most * (1 + 1e-8))
    return min(max(float(round(exact(value) / step) * step), low), high)


def _place(problem: Problem, params: Params) -> list[float]:
    """Return each number as a share of its range, and each choice as its index."""
    return [_coordinate(params[name], each) for name, each in problem.space.items()]


def _coordinate(value: float, distribution: Distribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices.index(value)
    low, high = distribution.low, distribution.high
    if distribution.log:
        value, low, high = (math.log(max(each, 1e-300)) for each in (value, low, high))
    return (value - low) / (high - low or 1)


def _checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())
