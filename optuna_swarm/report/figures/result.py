"""A study's result in words: the best trial or the chosen model, and what to make of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from optuna import Study

from optuna_swarm.advice.findings import advise
from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.optima import LocalOptimum, local_optima
from optuna_swarm.advice.recommendation import recommend
from optuna_swarm.labels import shortened
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import attr, has_values, holds_result, losses_of, on_front
from optuna_swarm.samplers.records import CONSTRAINTS_KEY, read_constraints, violation

_MOST_PARAMS = 12
_LONG_WORD = re.compile(r"[^ \u2e80-\ud7ff]{60}(?! |$)|[\u2e80-\ud7ff][^ ]{24}(?! |$)")
_ABOUT_A_STAGE = (
    "The dashboard's \"Best Trial\" has the best value of this study's objective, which ranks "
    'settings and is no error estimate. Its "Hyperparameter Importance" is about this search, '
    "not about your columns."
)

Facts = Iterator[tuple[str, Any]]


def plot_result(study: Study) -> go.Figure:
    """Show a study's result as text, and say what optuna-dashboard's own figures mean beside it.

    Parameters
    ----------
    study : Study
        Of a tuned estimator or ``optuna-swarm tune``: the chosen model and its estimate or, for
        another stage, where they are. Of any other: the best feasible trial, and what `recommend`
        and `advise` say.

    Examples
    --------
    >>> plot_result(model.result_study_).show()  # doctest: +SKIP
    """
    is_stage = "stage" in study.user_attrs
    lines = [
        f"<b>{_text(name if '_' in name else name[:1].upper() + name[1:])}</b>: {_text(value)}"
        for name, value in (_of_estimator if is_stage else _of_trials)(study)
        if value is not None
    ]
    title = "One stage of the search" if is_stage and not holds_result(study) else "Result"
    if not lines:
        return style.empty_figure(title, "No trial has a value yet.")
    # Only a table wraps its text to the panel's width, and scrolls.
    plain = {"fill_color": "white", "line_width": 0}
    figure = style.new_figure(title, {"visible": False}, {"visible": False})
    figure.add_table(
        header=plain | {"height": 0},
        cells=plain | {"values": [lines], "align": "left", "font_size": 13, "height": 22},
    )
    return figure.update_layout(margin={"l": 4, "r": 12, "t": 40, "b": 0})


def estimate(optimum: LocalOptimum, name: str) -> str:
    """Return a parameter's value, with its standard error if it has one."""
    value, errors = optimum.params[name], optimum.standard_errors or {}
    if name in optimum.undetermined:
        return "not determined"
    return f"{value:.5g} ± {errors[name]:.2g}" if name in errors else style.number(value)


def _text(value: Any) -> str:
    text = "; ".join(map(str, value)) if isinstance(value, list) else style.number(value, ".4g")
    return style.escaped(_LONG_WORD.sub(r"\g<0> ", text))


def _settings(params: Mapping[str, Any]) -> str:
    """List the parameters, so that a line breaks only between two of them."""
    pairs = zip(shortened(params, 30), params.values(), strict=True)
    return re.sub("(?<!,) ", "\xa0", style.settings(dict(pairs), _MOST_PARAMS))


def _of_estimator(study: Study) -> Facts:
    if holds_result(study):
        facts = dict(attr(study, "estimate"))  # PostgreSQL and MySQL may reorder the keys.
        for name in ("verdict", "error", "measured", "beware", "advice"):
            yield name, facts.pop(name, None)
        yield "On this page", _ABOUT_A_STAGE
        yield from (facts | attr(study, "result")).items()
    else:
        where = attr(study, "result_study")
        yield "result", f"in study {where}" if where else "not yet chosen"
        yield "On this page", _ABOUT_A_STAGE
    # The attribute ends by pointing to another one, which this figure has followed.
    sentences = attr(study, "stage").split(". ")
    yield "this study", ". ".join(text for text in sentences if "result_study" not in text)


def _advice(model: StudyModel) -> Facts:
    if model.is_possible and model.trials.is_feasible.any():
        best = recommend(model)
        pairs = zip(np.ravel(best.value), np.ravel(best.error), strict=True)
        values = ", ".join(f"{v:.4g} ± {error:.2g}" if error else f"{v:.6g}" for v, error in pairs)
        if len(model.objectives) > 1 or best.error:
            why = "the front's knee" if len(model.objectives) > 1 else "the best without its luck"
            yield "Recommended", f"#{best.number}, {why}: expect {values}"
            yield "Recommended parameters", _settings(best.params)
        else:
            yield "Recommended", "that trial, since the values show no noise"
    for advice in advise(model):
        yield "Advice", advice.text


def _of_trials(study: Study) -> Facts:
    trials = [trial for trial in study.get_trials(deepcopy=False) if has_values(trial)]
    feasible = [trial for trial in trials if not violation(trial)]
    constrained = [trial for trial in trials if read_constraints(trial)]
    if not trials:
        return
    if not feasible:
        nearest = min(trials, key=violation)
        excess = f"breaks its constraints by {violation(nearest):.3g} in all"
        yield "No feasible trial yet", f"the nearest, #{nearest.number}, {excess}"
    elif len(study.directions) > 1:
        yield "Trials on the front", int(on_front(losses_of(study, trials)).sum())
    elif optima := local_optima(study):
        best = optima[0]
        title = "Best feasible trial" if constrained else "Best trial"
        yield title, f"#{best.trial_number}, with {best.value:.6g}"
        title = "Parameters ± standard error" if best.standard_errors else "Parameters"
        yield title, _settings({name: estimate(best, name) for name in best.params})
    if constrained:
        yield "Feasible trials", f"{len(feasible):,} of {len(trials):,}"
    yield from _advice(StudyModel(study))
    notes = []
    if constrained:
        notes.append('The dashboard\'s "Best Trial" ignores constraints, so it may be infeasible.')
    if any(violation(t) and CONSTRAINTS_KEY not in t.system_attrs for t in constrained):
        notes.append('Its "History" draws infeasible trials as feasible.')
    notes.append(
        '"Hyperparameter Importance" tells in which parameters the best trials agree; "Parameter '
        'importance over the whole space" tells which ones move the value.'
    )
    yield "On this page", " ".join(notes)
