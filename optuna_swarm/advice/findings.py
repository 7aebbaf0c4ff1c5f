"""Says what a study's trials suggest that the user should change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from optuna import Study
from optuna.trial import TrialState

from optuna_swarm.advice.failures import failing_regions
from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.stopping import find_stall
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.gp.surrogate import points, spread_out

_FEWEST, _FEWEST_PER_PARAMETER = 20, 3  # trials with a parameter, before anything is said of it
_EDGE, _INSIDE = 0.05, 0.25  # shares of a range: what counts as its end, and what is compared
_FEWEST_VALUES = 4  # with fewer, the best is at an end more often than not
_SURE = 2.0  # deviations
_NEGLIGIBLE, _SLIGHTEST = 0.05, 0.01  # of the distance from the best value to a typical one
_ANCHORS = 6  # settings, far apart, through which a parameter must make no difference
_LEADERS = 3


@dataclass(frozen=True)
class Advice:
    """One finding, with its evidence in ``text``."""

    kind: Literal["edge", "no_effect", "failures", "noise", "done"]
    parameter: str | None
    text: str

    def __str__(self) -> str:
        return self.text


def advise(study: Study | StudyModel) -> list[Advice]:
    """Return what a study's trials suggest. The list is empty if there is nothing to say.

    ============= ==================================================================
    kind          finding
    ============= ==================================================================
    ``failures``  Trials fail in a region of one or two parameters.
    ``edge``      The best setting lies at an end of a parameter's range.
    ``no_effect`` A parameter makes no difference.
    ``noise``     The best trials differ by less than the noise.
    ``done``      More trials are unlikely to gain. :class:`StopWhenDone` acts on it.
    ============= ==================================================================

    It takes any study, or its :class:`StudyModel`, and changes nothing.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 2) ** 2, n_trials=30)
    >>> [(advice.kind, advice.parameter) for advice in advise(study)]
    [('edge', 'x')]
    """
    model = study if isinstance(study, StudyModel) else StudyModel(study)
    found = list(_failures(model.trials))
    if not (model.is_possible and model.limits.is_feasible.any()):
        return found
    if model.is_reliable:
        has = ~np.isnan(model.trials.x)
        for index, name in enumerate(model.trials.space.axes):
            company = has[has[:, index]].sum(axis=1)
            if len(company) >= max(_FEWEST, _FEWEST_PER_PARAMETER * company.max(initial=0)):
                found += [*_no_effect(model, index, name)] or _edges(model, index, name)
    return [*found, *_noise(model), *_done(model)]


def _failures(trials: Trials) -> Iterator[Advice]:
    """A trial that was pruned, or that gave up on a broken constraint, has not failed."""
    ran = [
        seen
        for seen in trials.finished
        if seen.active.any()
        and (seen.informative or trials.stored[seen.number].state != TrialState.PRUNED)
    ]
    if not ran:
        return
    failed, axes = np.array([not seen.informative for seen in ran]), [*trials.space.axes.items()]
    for sides, inside in failing_regions(trials.space.cube, points(ran), failed):
        named = [(*axes[side.coordinate], side) for side in sides]
        where = " and ".join(f"{n} {s.relation} {_show(a.decode(s.bound))}" for n, a, s in named)
        yield Advice(
            "failures",
            named[0][0],
            f"Trials fail where {where}: {failed[inside].sum()} of {inside.sum()} gave no usable "
            f"value, against {failed[~inside].sum()} of {(~inside).sum()} elsewhere. Mend the "
            "cause, or leave this region out.",
        )


def _edges(model: StudyModel, index: int, name: str) -> Iterator[Advice]:
    trials, axis = model.trials, model.trials.space.axes[name]
    # With several objectives, an end of the front is often at a wall, and nobody wants to pass it.
    if axis.choices or len(model.objectives) > 1:
        return
    objective, order = model.objectives[0], model.ranking(0)
    if np.isnan(best := trials.x[order[0], index]):
        return
    line = model.along(index, order[0], order)[:: -1 if best > 0.5 else 1]
    depth = np.abs(line[:, index] - line[0, index])
    if len(line) < _FEWEST_VALUES or abs(best - line[0, index]) > _EDGE:
        return
    inner = int(np.searchsorted(depth, _INSIDE - 1e-9))
    rise, error = objective.differences(line[: inner + 1])
    # An optimum just inside would leave the curve level at the end.
    is_steep = rise[1] / depth[1] > rise[-1] / depth[inner] / 2
    if is_steep and rise[-1] > max(_SURE * error[-1], _SLIGHTEST * objective.scale):
        side, end, within = "upper" if best > 0.5 else "lower", *line[[0, inner], index]
        yield Advice(
            "edge",
            name,
            f"The best setting has {name} = {_show(trials.params(order[0])[name])}, at the {side} "
            f"end of its range. At {_show(axis.decode(within))}, {trials.labels[0]} is about "
            f"{rise[-1]:.2g} worse. If {name} can go past {_show(axis.decode(end))}, widen the "
            "range.",
        )


def _no_effect(model: StudyModel, index: int, name: str) -> Iterator[Advice]:
    trials, order = model.trials, model.ranking(0)
    users = order[~np.isnan(trials.x[order, index])]
    tried, choices = np.unique(trials.x[users, index]), trials.space.cube.choices[index]
    # It may be there for a constraint's sake, or matter where no trial went.
    if not model.limits.is_feasible.all() or len(tried) < choices or np.ptp(tried) < 0.5 - 1e-9:
        return
    good = users[: len(users) // 2]
    anchors = good[spread_out(trials.space.cube, trials.x[good], 0, 0.0, _ANCHORS)]
    lines = [model.along(index, row, order) for row in anchors]
    bounds = []
    for objective in model.objectives:
        changes = [objective.differences(line) for line in lines]
        bound = np.mean([np.ptp(mean) + deviation.max() for mean, deviation in changes])
        if bound > max(_NEGLIGIBLE * objective.scale, objective.noise / 2):
            return
        bounds.append(bound)
    moves = " and ".join(
        f"{n} by under {b:.2g}" for n, b in zip(trials.labels, bounds, strict=True)
    )
    yield Advice(
        "no_effect",
        name,
        f"{name} makes next to no difference: judging by {len(users)} trials, its whole range "
        f"moves {moves}. You can fix it at {_show(trials.params(users[0])[name])}.",
    )


def _noise(model: StudyModel) -> Iterator[Advice]:
    trials, noise = model.trials, model.objectives[0].noise
    if len(model.objectives) > 1 or not noise:
        return
    order = np.lexsort((trials.values[:, 0], ~model.limits.is_feasible))[: model.limits.is_feasible.sum()]
    firsts = {trials.settings[row]: row for row in reversed(order)}
    leaders = [row for row in order if firsts[trials.settings[row]] == row][:_LEADERS]
    expected = model.estimates[0][leaders, 0]
    if len(leaders) > 1 and np.ptp(expected) < noise:
        seen, sign = trials.values[leaders[0], 0], trials.signs[0]
        yield Advice(
            "noise",
            None,
            f"The best {len(leaders)} settings differ by less than the noise, which is about "
            f"{noise:.2g}. The best trial scored {sign * seen:.4g}, but expect "
            f"{sign * expected[0]:.4g} if it is run again. Take the recommended setting, or lower "
            "the noise, as with more folds or seeds.",
        )


def _done(model: StudyModel) -> Iterator[Advice]:
    if stall := find_stall(model):
        gained = f"gained {stall.gain:.2g}" if stall.gain > 0 else "gained nothing"
        what = gained if len(model.objectives) == 1 else "hardly moved the Pareto front"
        yield Advice(
            "done",
            None,
            f"More trials in these ranges are unlikely to gain: the last {stall.trials} of "
            f"{len(model.trials.rated)} {what}.",
        )


def _show(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
