"""Says what a study's trials suggest that the user should change."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from optuna import Study

from optuna_swarm.advice.failures import failing_regions
from optuna_swarm.advice.model import StudyModel, as_model, move_to_front
from optuna_swarm.advice.parameters import Edge, find_edge, has_enough_trials, negligible_effects
from optuna_swarm.advice.result import best_row, result_at
from optuna_swarm.advice.stopping import find_stall
from optuna_swarm.advice.trials import Trials
from optuna_swarm.labels import format_number

# Unknown noise is worth a repeat if it may exceed this share of the distance from the best value to
# a typical one.
_NOISE_WORTH_A_REPEAT = 0.05
# This many of the settings that scored best are compared with the noise.
_LEADERS = 3


@dataclass(frozen=True)
class Advice:
    """One finding of :func:`advise`.

    Attributes
    ----------
    kind : str
        One of the kinds that :func:`advise` lists.
    parameter : str or None
        The parameter that the finding is about, if there is one.
    text : str
        The finding, its evidence and what to do. ``str(advice)`` gives the same.
    """

    kind: Literal["edge", "no_effect", "failures", "noise", "repeat", "drift", "done"]
    parameter: str | None
    text: str

    def __str__(self) -> str:
        return self.text


def advise(study: Study | StudyModel) -> list[Advice]:
    """Return what a study's trials suggest that you should change.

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

    Parameters
    ----------
    study : optuna.Study or StudyModel
        Any study, which is not changed. Pass its model if you have one, to save fitting another.

    Returns
    -------
    list of Advice
        The findings. It is empty if there is nothing to say.

    Notes
    -----
    ``no_effect`` is checked at the recommended setting and at other good ones. While the objective
    drifts, no other advice but ``failures`` is given and, under measured noise, :func:`recommend`
    answers for the time of the last trial.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 2) ** 2, n_trials=30)
    >>> [(advice.kind, advice.parameter) for advice in advise(study)]
    [('edge', 'x')]
    """
    model = as_model(study)
    findings = list(_about_failures(model.trials))
    if not (model.is_possible and model.feasibility.is_feasible.any()):
        return findings
    best = best_row(model)
    if any(model.drifts):
        # All other findings assume that the trials measured one and the same objective.
        return [*findings, _about_drift(model, best)]
    if model.is_reliable:
        findings += _about_parameters(model, best)
    findings += _about_noise(model, best)
    findings += _about_repeating(model, best)
    findings += _about_stopping(model)
    return findings


def _about_failures(trials: Trials) -> Iterator[Advice]:
    names = list(trials.space.axes)
    for region in failing_regions(trials):
        conditions = []
        for cut in region.cuts:
            name = names[cut.coordinate]
            bound = trials.space.axes[name].decode(cut.bound)
            conditions.append(f"{name} {cut.relation} {_format_param(bound)}")
        yield Advice(
            "failures",
            names[region.cuts[0].coordinate],
            f"Trials fail where {' and '.join(conditions)}: {region.failed_inside} of "
            f"{region.n_inside} gave no usable value, against {region.failed_outside} of "
            f"{region.n_outside} elsewhere. Mend the cause, or leave this region out.",
        )


def _about_parameters(model: StudyModel, best: int) -> Iterator[Advice]:
    trials = model.trials
    order = move_to_front(model.ranking(0), best)
    for coordinate, name in enumerate(trials.space.axes):
        if not has_enough_trials(trials, coordinate):
            continue
        rows = trials.rows_using(coordinate, order)
        best_value = _format_param(trials.params(rows[0])[name])
        if bounds := negligible_effects(model, order, coordinate):
            yield Advice(
                "no_effect",
                name,
                f"{name} makes next to no difference: judging by {len(rows)} trials, its whole "
                f"range moves {_describe_bounds(trials, bounds)}. You can fix it at {best_value}.",
            )
        elif edge := find_edge(model, order, coordinate):
            yield Advice("edge", name, _describe_edge(trials, name, best_value, edge))


def _describe_bounds(trials: Trials, bounds: list[float]) -> str:
    pairs = zip(trials.labels, bounds, strict=True)
    return " and ".join(f"{label} by under {_format_amount(bound)}" for label, bound in pairs)


def _describe_edge(trials: Trials, name: str, best_value: str, edge: Edge) -> str:
    axis = trials.space.axes[name]
    side = "upper" if edge.is_upper else "lower"
    inside = _format_param(axis.decode(edge.inside))
    end = _format_param(axis.decode(edge.end))
    return (
        f"The best setting has {name} = {best_value}, at the {side} end of its range. At {inside}, "
        f"{trials.labels[0]} is about {_format_amount(edge.rise)} worse. If {name} can go past "
        f"{end}, widen the range."
    )


def _about_noise(model: StudyModel, best: int) -> Iterator[Advice]:
    """Say so if the measured noise of a single objective hides which setting is best."""
    trials = model.trials
    if model.noise_kinds != ["noisy"]:
        return
    by_score = np.argsort(trials.values[:, 0], kind="stable")
    settings = trials.settings[by_score[model.tiers[by_score] == model.tiers[best]]]
    leaders = list(dict.fromkeys(settings.tolist()))[:_LEADERS]
    noise = model.objectives[0].noise
    spread = np.ptp(model.denoised(0).mean[leaders])
    error = model.objectives[0].differences(trials.x[leaders]).deviation.max()
    if len(leaders) > 1 and spread + error < noise:
        yield Advice(
            "noise",
            None,
            f"The {len(leaders)} settings that scored best differ by less than the noise, which is "
            f"about {_format_amount(noise)}. Take the recommended one. "
            f"{result_at(model, best).text} To tell them apart, lower the noise, as by "
            "averaging more measurements, folds or seeds.",
        )


def _about_repeating(model: StudyModel, best: int) -> Iterator[Advice]:
    """Ask for a repeat if the noise is unknown, and could be large enough to matter."""
    for kind, objective in zip(model.noise_kinds, model.objectives, strict=True):
        if kind == "unknown" and objective.noise > _NOISE_WORTH_A_REPEAT * objective.scale:
            yield Advice("repeat", None, result_at(model, best).text)
            return


def _about_drift(model: StudyModel, best: int) -> Advice:
    labels = " and ".join(itertools.compress(model.trials.labels, model.drifts))
    return Advice(
        "drift",
        None,
        f"The objective drifts: {labels} depends on when a trial ran, and not only on its setting. "
        f"Early trials are out of date, so run trial {model.trials.numbers[best]} again before you "
        "rely on it. Hold the data and the code still, or start a new study after each change.",
    )


def _about_stopping(model: StudyModel) -> Iterator[Advice]:
    stall = find_stall(model)
    if stall is None:
        return
    if model.trials.n_objectives > 1:
        outcome = "hardly moved the Pareto front"
    elif stall.gain > 0:
        outcome = f"gained {_format_amount(stall.gain)}"
    else:
        outcome = "gained nothing"
    yield Advice(
        "done",
        None,
        "More trials by this sampler in these ranges are unlikely to gain: the last "
        f"{stall.n_trials} of {len(model.trials.rated)} {outcome}.",
    )


def _format_param(value: Any) -> str:
    return format_number(value, ".4g") if isinstance(value, float) else repr(value)


def _format_amount(value: float) -> str:
    return format_number(value, ".2g")
