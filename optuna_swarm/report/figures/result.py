"""A study's result in words: the best trial or the chosen model, and what to make of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import moocore
import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.advice.findings import advise
from optuna_swarm.labels import format_number, shortened
from optuna_swarm.report.figures import digits, style, text
from optuna_swarm.report.figures.rankings import FEWEST_FOR_IMPORTANCES
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import (
    has_values,
    holds_result,
    is_stage,
    losses_of,
    on_front,
    svm_attr,
)
from optuna_swarm.samplers.internals import identity
from optuna_swarm.samplers.records import CONSTRAINTS_KEY, read_constraints, violation

# The result lists at most this many parameters, findings and numbers of trials.
_MOST_PARAMS = 40
_MOST_ADVICE = 10
_MOST_TRIAL_NUMBERS = 5
# A parameter's name is shortened to this length.
_NAME_LENGTH = 30
_ABOUT_A_STAGE = (
    "The dashboard's \"Best Trial\" has the best value of this study's objective, which ranks "
    'settings and is no error estimate. Its "Hyperparameter Importance" is about this search, '
    "not about your columns."
)

# A label and its text, number or list. A fact whose value is None is left out.
Facts = Iterator[tuple[str, Any]]


def plot_result(study: Study | Snapshot) -> go.Figure:
    """Show a study's result as text, and say what optuna-dashboard's own figures mean beside it.

    Parameters
    ----------
    study : optuna.Study
        Any study. For the result of a tuned estimator or of ``optuna-swarm tune``, the figure shows
        the chosen model and its estimate, and for another stage of that search, where they are.
        Otherwise it shows the trial that :func:`~optuna_swarm.recommend` gives, the numbers of
        complete, failed and pruned trials, and what :func:`~optuna_swarm.advise` says.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_result(model.result_study_).show()  # doctest: +SKIP
    """
    title, paragraphs = _describe(Snapshot.of(study))
    if not paragraphs:
        return style.empty_figure(title, "No trial has finished yet.")
    return text.text_figure(title, paragraphs)


def result_pages(snapshot: Snapshot) -> list[go.Figure]:
    """Return the text of `plot_result` as figures that each fit a panel of the dashboard."""
    title, paragraphs = _describe(snapshot)
    pages = text.pages(paragraphs) if paragraphs else []
    if len(pages) == 1:
        return [text.text_figure(title, pages[0])]
    return [
        text.text_figure(f"{title}, part {number} of {len(pages)}", page)
        for number, page in enumerate(pages, 1)
    ]


def _describe(snapshot: Snapshot) -> tuple[str, list[text.Paragraph]]:
    """Return the title and the paragraphs of a study's result."""
    study = snapshot.study
    facts = _estimator_facts(study) if is_stage(study) else _trial_facts(snapshot)
    paragraphs = [
        text.Paragraph(_capitalised(name), _as_text(value))
        for name, value in facts
        if value is not None
    ]
    is_other_stage = is_stage(study) and not holds_result(study)
    return "One stage of the search" if is_other_stage else "Result", paragraphs


def _capitalised(label: str) -> str:
    """Capitalise a label, unless it is an identifier such as a scorer's name."""
    return label if "_" in label else label[:1].upper() + label[1:]


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(str, value))
    return digits.format_value(value, ".4g")


def _estimator_facts(study: Study) -> Facts:
    """Yield what an estimator and the command ``tune`` have stored in one of their studies."""
    if holds_result(study):
        facts = dict(svm_attr(study, "estimate"))
        # These come first by name, since PostgreSQL and MySQL may reorder the keys.
        for name in ("verdict", "error", "measured", "beware", "advice"):
            yield name, facts.pop(name, None)
        yield "On this page", _ABOUT_A_STAGE
        yield from (facts | svm_attr(study, "result")).items()
    else:
        where = svm_attr(study, "result_study")
        yield "result", f"in study {where}" if where else "not yet chosen"
        yield "On this page", _ABOUT_A_STAGE
    # The last sentence of "stage" points to the attribute "result_study", which is shown above.
    sentences = svm_attr(study, "stage").split(". ")
    yield "this study", ". ".join(each for each in sentences if "result_study" not in each)


def _trial_facts(snapshot: Snapshot) -> Facts:
    """Yield what the trials of a user's own study show."""
    trials = list(snapshot.finished.values())
    if not trials:
        return
    complete = list(filter(has_values, trials))
    is_constrained = any(map(read_constraints, complete))
    dashboard_best = _best_by_dashboard(snapshot)
    yield "Beware", _warning_of_infeasible(dashboard_best)
    yield from _recommended(snapshot, is_constrained=is_constrained)
    yield f"As of trial {trials[-1].number}", _count_outcomes(trials)
    if is_constrained:
        n_feasible = sum(not violation(trial) for trial in complete)
        yield "Feasible trials", f"{n_feasible:,} of {len(complete):,}"
    if len(snapshot.study.directions) > 1 and complete:
        yield "Trials on the front", int(on_front(losses_of(snapshot.study, complete)).sum())
    yield from _parameters(snapshot)
    findings = advise(snapshot.model)
    for advice in findings[:_MOST_ADVICE]:
        yield "Advice", advice.text
    if len(findings) > _MOST_ADVICE:
        yield "More advice", f"advise(study) has all {len(findings)} findings."
    yield "On this page", " ".join(_caveats(snapshot, complete, dashboard_best)) or None


def _best_by_dashboard(snapshot: Snapshot) -> list[FrozenTrial]:
    """Return the trials that the dashboard calls best. It looks at nothing but their values."""
    study = snapshot.study
    complete = [t for t in snapshot.finished.values() if t.state == TrialState.COMPLETE]
    if not complete:
        return []
    if len(study.directions) == 1:
        storage, study_id = identity(study)
        return [storage.get_best_trial(study_id)]  # Storages break a tie in different ways.
    losses = np.nan_to_num(snapshot.model.trials.signs * [trial.values for trial in complete])
    return list(compress(complete, moocore.is_nondominated(losses, keep_weakly=True)))


def _warning_of_infeasible(dashboard_best: Sequence[FrozenTrial]) -> str | None:
    numbers = [f"#{trial.number}" for trial in dashboard_best if violation(trial)]
    if not numbers:
        return None
    if len(dashboard_best) == 1:
        return f'the dashboard\'s "Best Trial", {numbers[0]}, is infeasible.'
    listed = style.listed(numbers, _MOST_TRIAL_NUMBERS)
    return f'the dashboard\'s "Best Trials" include infeasible ones: {listed}.'


def _recommended(snapshot: Snapshot, *, is_constrained: bool) -> Facts:
    """Yield the recommended trial, or why there is none."""
    result = snapshot.result
    trial = snapshot.best_trial
    if result is None or trial is None:
        yield "No result yet", "no trial has a usable value"
        return
    if not result.feasible:
        excess = f"breaks its constraints by {format_number(violation(trial), '.3g')} in all"
        reason = excess if violation(trial) else "may break a constraint if it is run again"
        yield "No feasible trial yet", f"the nearest, #{trial.number}, {reason}"
        return
    if len(snapshot.study.directions) > 1:
        label = "Recommended, at the front's knee"
    elif result.noise != "exact":
        label = "Recommended"
    else:
        label = "Best feasible trial" if is_constrained else "Best trial"
    # The words are those of `recommend`, shortened to follow a label.
    yield label, result.text.replace(f"Trial {trial.number} scored", f"#{trial.number}, with", 1)


def _count_outcomes(trials: Sequence[FrozenTrial]) -> str:
    def outcome(trial: FrozenTrial) -> str:
        if trial.state == TrialState.COMPLETE:
            return "complete" if has_values(trial) else "infinite"
        return "pruned" if trial.state == TrialState.PRUNED else "failed"

    counts = Counter(map(outcome, trials))
    kinds = ["complete", *(kind for kind in ("infinite", "failed", "pruned") if counts[kind])]
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)


def _parameters(snapshot: Snapshot) -> Facts:
    """Yield the recommended trial's parameters, with any standard errors."""
    result = snapshot.result
    trial = snapshot.best_trial
    optimum = snapshot.best_optimum
    if not (result and result.feasible and trial and trial.params):
        return
    pairs = []
    for name, label in zip(trial.params, shortened(trial.params, _NAME_LENGTH), strict=True):
        if optimum:
            value = digits.format_fitted(optimum, name, trial.distributions[name])
        else:
            value = digits.format_parameter(trial.params[name], trial.distributions[name])
        pairs.append(f"{label} = {value}".replace(" ", text.NO_BREAK))
    has_errors = optimum and optimum.standard_errors
    yield (
        "Parameters ± standard error" if has_errors else "Parameters",
        style.listed(pairs, _MOST_PARAMS),
    )


def _caveats(
    snapshot: Snapshot, complete: Sequence[FrozenTrial], dashboard_best: Sequence[FrozenTrial]
) -> Iterator[str]:
    """Yield a sentence for each of the dashboard's own figures that could mislead."""
    best = snapshot.best_trial
    rival = dashboard_best[0] if len(dashboard_best) == 1 else None
    if best and rival and rival.values != best.values and not violation(rival):
        yield f"The dashboard's \"Best Trial\", #{rival.number}, goes by one run's value alone."
    if any(violation(trial) and CONSTRAINTS_KEY not in trial.system_attrs for trial in complete):
        yield '"History" draws infeasible trials as feasible.'
    if len(complete) >= FEWEST_FOR_IMPORTANCES and len(snapshot.model.trials.names) > 1:
        yield '"Hyperparameter Importance" shows where the best trials agree, not what matters.'
