"""Says what a study's trials suggest that the user should change."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from optuna import Study

from optuna_swarm.advice.failures import failing_regions, outcomes
from optuna_swarm.advice.idle import negligible_effects
from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.result import best_row, result_at
from optuna_swarm.advice.stopping import find_stall
from optuna_swarm.advice.trials import Rows, Trials

# Nothing is said of a parameter before so many trials have it, and so many for each one beside it.
_FEWEST_TRIALS = 20
_FEWEST_PER_PARAMETER = 3
# This share of a range counts as its end, which is compared with a point this far inside.
_EDGE_SHARE = 0.05
_INSIDE_SHARE = 0.25
# In a range of fewer values, the best is at an end more often than not.
_FEWEST_VALUES = 4
# A difference of this many deviations is taken to be real.
_SURE_DEVIATIONS = 2.0
# Shares of the distance from the best value to a typical one. A gain at an edge below the first is
# not worth a word. Noise below the second is not worth a trial.
_SLIGHTEST_GAIN = 0.01
_SLIGHTEST_NOISE = 0.05
# This many of the settings that scored best are compared with the noise.
_LEADERS = 3


@dataclass(frozen=True)
class Advice:
    """One finding, with its evidence in ``text``."""

    kind: Literal["edge", "no_effect", "failures", "noise", "repeat", "drift", "done"]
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
    ``repeat``    The result may be luck, and running one trial again would tell.
    ``drift``     The objective has changed while the study ran.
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
    row = best_row(model)
    if any(model.drifts):  # all other findings take the trials for measurements of one objective
        return [*found, *_drift(model, row)]
    if model.is_reliable:
        order = np.array([row, *(other for other in model.ranking(0) if other != row)])
        has = ~np.isnan(model.trials.x)
        for index, name in enumerate(model.trials.space.axes):
            company = has[has[:, index]].sum(axis=1)
            if len(company) >= max(_FEWEST_TRIALS, _FEWEST_PER_PARAMETER * company.max(initial=0)):
                found += [*_no_effect(model, order, index, name)] or _edges(
                    model, order, index, name
                )
    return [*found, *_noise(model, row), *_repeat(model, row), *_done(model)]


def _failures(trials: Trials) -> Iterator[Advice]:
    x, failed = outcomes(trials)
    axes = list(trials.space.axes.items())
    for sides, inside in failing_regions(trials.space.cube, x, failed):
        named = [(*axes[side.coordinate], side) for side in sides]
        where = " and ".join(f"{n} {s.relation} {_show(a.decode(s.bound))}" for n, a, s in named)
        yield Advice(
            "failures",
            named[0][0],
            f"Trials fail where {where}: {failed[inside].sum()} of {inside.sum()} gave no usable "
            f"value, against {failed[~inside].sum()} of {(~inside).sum()} elsewhere. Mend the "
            "cause, or leave this region out.",
        )


def _edges(model: StudyModel, order: Rows, index: int, name: str) -> Iterator[Advice]:
    trials, axis = model.trials, model.trials.space.axes[name]
    # With several objectives, an end of the front is often at a wall, and nobody wants to pass it.
    if axis.choices or len(model.objectives) > 1:
        return
    objective = model.objectives[0]
    if np.isnan(best := trials.x[order[0], index]):
        return
    line = model.along(index, order[0], order)[:: -1 if best > 0.5 else 1]
    if not trials.mixtures.could_pass(name, axis.decode(line[0, index])):
        return
    depth = np.abs(line[:, index] - line[0, index])
    if len(line) < _FEWEST_VALUES or abs(best - line[0, index]) > _EDGE_SHARE:
        return
    inner = int(np.searchsorted(depth, _INSIDE_SHARE - 1e-9))
    rise, error = objective.differences(line[: inner + 1])
    # An optimum just inside would leave the curve level at the end.
    is_steep = rise[1] / depth[1] > rise[-1] / depth[inner] / 2
    is_sure, least = rise > _SURE_DEVIATIONS * error, _SLIGHTEST_GAIN * objective.scale
    # A search that ran straight into the end leaves few trials inside, but shows the slope there.
    is_pressed = best == line[0, index] and is_sure[1]
    is_pressed &= rise[1] / depth[1] * depth[inner] > least
    if rise[-1] > least and (is_pressed or (is_steep and is_sure[-1])):
        side, end, within = "upper" if best > 0.5 else "lower", *line[[0, inner], index]
        yield Advice(
            "edge",
            name,
            f"The best setting has {name} = {_show(trials.params(order[0])[name])}, at the {side} "
            f"end of its range. At {_show(axis.decode(within))}, {trials.labels[0]} is about "
            f"{rise[-1]:.2g} worse. If {name} can go past {_show(axis.decode(end))}, widen the "
            "range.",
        )


def _no_effect(model: StudyModel, order: Rows, index: int, name: str) -> Iterator[Advice]:
    trials = model.trials
    users = order[~np.isnan(trials.x[order, index])]
    if (bounds := negligible_effects(model, order, index)) is None:
        return
    moves = " and ".join(
        f"{n} by under {b:.2g}" for n, b in zip(trials.labels, bounds, strict=True)
    )
    yield Advice(
        "no_effect",
        name,
        f"{name} makes next to no difference: judging by {len(users)} trials, its whole range "
        f"moves {moves}. You can fix it at {_show(trials.params(users[0])[name])}.",
    )


def _noise(model: StudyModel, row: int) -> Iterator[Advice]:
    trials = model.trials
    if model.kinds != ["noisy"]:
        return
    by_score = np.argsort(trials.values[:, 0], kind="stable")
    settings = trials.settings[by_score[model.tiers[by_score] == model.tiers[row]]]
    leaders = list(dict.fromkeys(settings.tolist()))[:_LEADERS]
    noise, mean = model.objectives[0].noise, model.if_noisy(0).mean
    doubt = model.objectives[0].differences(trials.x[leaders]).deviation.max()
    if len(leaders) > 1 and np.ptp(mean[leaders]) + doubt < noise:
        yield Advice(
            "noise",
            None,
            f"The {len(leaders)} settings that scored best differ by less than the noise, which is "
            f"about {noise:.2g}. Take the recommended one. {result_at(model, row).text} To tell "
            "them apart, lower the noise, as with more folds or seeds.",
        )


def _repeat(model: StudyModel, row: int) -> Iterator[Advice]:
    """Ask for a repeat if the noise is unknown, and could be large enough to matter."""
    pairs = zip(model.kinds, model.objectives, strict=True)
    if any(
        kind == "unknown" and each.noise > _SLIGHTEST_NOISE * each.scale for kind, each in pairs
    ):
        yield Advice("repeat", None, result_at(model, row).text)


def _drift(model: StudyModel, row: int) -> Iterator[Advice]:
    labels = " and ".join(itertools.compress(model.trials.labels, model.drifts))
    yield Advice(
        "drift",
        None,
        f"The objective drifts: {labels} depends on when a trial ran, and not only on its setting. "
        f"Early trials are out of date, so run trial {model.trials.numbers[row]} again before you "
        "rely on it. Hold the data and the code still, or start a new study after each change.",
    )


def _done(model: StudyModel) -> Iterator[Advice]:
    if stall := find_stall(model):
        gained = f"gained {stall.gain:.2g}" if stall.gain > 0 else "gained nothing"
        what = gained if len(model.objectives) == 1 else "hardly moved the Pareto front"
        yield Advice(
            "done",
            None,
            "More trials by this sampler in these ranges are unlikely to gain: the last "
            f"{stall.trials} of {len(model.trials.rated)} {what}.",
        )


def _show(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
