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
from optuna_swarm.labels import shortened
from optuna_swarm.report.figures import digits, style, text
from optuna_swarm.report.figures.rankings import LEAST_TRIALS
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import attr, has_values, holds_result, is_stage, losses_of, on_front
from optuna_swarm.samplers.internals import identity
from optuna_swarm.samplers.records import CONSTRAINTS_KEY, read_constraints, violation

_MOST_PARAMS = 40
_MOST_ADVICE = 10
_MOST_NUMBERS = 5  # of trials in one list
_NAME_LENGTH = 30
_ABOUT_A_STAGE = (
    "The dashboard's \"Best Trial\" has the best value of this study's objective, which ranks "
    'settings and is no error estimate. Its "Hyperparameter Importance" is about this search, '
    "not about your columns."
)

Facts = Iterator[tuple[str, Any]]


def plot_result(study: Study | Snapshot) -> go.Figure:
    """Show a study's result as text, and say what optuna-dashboard's own figures mean beside it.

    Parameters
    ----------
    study : Study
        Of a tuned estimator or ``optuna-swarm tune``: the chosen model and its estimate or, for
        another stage, where they are. Of any other: the trial that `recommend` gives, the numbers
        of complete, failed and pruned trials, and what `advise` says.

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
        text.Paragraph(name if "_" in name else name[:1].upper() + name[1:], _as_text(value))
        for name, value in facts
        if value is not None
    ]
    is_other_stage = is_stage(study) and not holds_result(study)
    return "One stage of the search" if is_other_stage else "Result", paragraphs


def _as_text(value: Any) -> str:
    return "; ".join(map(str, value)) if isinstance(value, list) else style.number(value, ".4g")


def _estimator_facts(study: Study) -> Facts:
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
    # The last sentence of "stage" points to the attribute "result_study", which is shown above.
    sentences = attr(study, "stage").split(". ")
    yield "this study", ". ".join(each for each in sentences if "result_study" not in each)


def _trial_facts(snapshot: Snapshot) -> Facts:
    trials = list(snapshot.finished.values())
    if not trials:
        return
    valued = list(filter(has_values, trials))
    is_constrained = any(map(read_constraints, valued))
    on_card = _on_the_dashboards_card(snapshot)
    yield "Beware", _name_the_infeasible(on_card)
    yield from _best(snapshot, is_constrained=is_constrained)
    yield f"As of trial {trials[-1].number}", _count_outcomes(trials)
    if is_constrained:
        n_feasible = sum(not violation(trial) for trial in valued)
        yield "Feasible trials", f"{n_feasible:,} of {len(valued):,}"
    if len(snapshot.study.directions) > 1 and valued:
        yield "Trials on the front", int(on_front(losses_of(snapshot.study, valued)).sum())
    yield from _parameters(snapshot)
    findings = advise(snapshot.model)
    for advice in findings[:_MOST_ADVICE]:
        yield "Advice", advice.text
    if len(findings) > _MOST_ADVICE:
        yield "More advice", f"advise(study) has all {len(findings)} findings."
    yield "On this page", " ".join(_caveats(snapshot, valued, on_card)) or None


def _on_the_dashboards_card(snapshot: Snapshot) -> list[FrozenTrial]:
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


def _name_the_infeasible(on_card: Sequence[FrozenTrial]) -> str | None:
    numbers = [f"#{trial.number}" for trial in on_card if violation(trial)]
    if not numbers:
        return None
    if len(on_card) == 1:
        return f'the dashboard\'s "Best Trial", {numbers[0]}, is infeasible.'
    return f'the dashboard\'s "Best Trials" include infeasible ones: {_listed(numbers)}.'


def _best(snapshot: Snapshot, *, is_constrained: bool) -> Facts:
    result, trial = snapshot.result, snapshot.best_trial
    if result is None or trial is None:
        yield "No result yet", "no trial has a usable value"
        return
    if not result.feasible:
        excess = f"breaks its constraints by {violation(trial):.3g} in all"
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
    kinds = ["complete", *filter(counts.get, ("infinite", "failed", "pruned"))]
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)


def _parameters(snapshot: Snapshot) -> Facts:
    result, trial, optimum = snapshot.result, snapshot.best_trial, snapshot.best_optimum
    if not (result and result.feasible and trial and trial.params):
        return
    pairs = []
    for name, label in zip(trial.params, shortened(trial.params, _NAME_LENGTH), strict=True):
        if optimum:
            value = digits.estimate(optimum, name, trial.distributions[name])
        else:
            value = digits.parameter(trial.params[name], trial.distributions[name])
        pairs.append(f"{label} = {value}".replace(" ", text.NO_BREAK))
    has_errors = optimum and optimum.standard_errors
    yield (
        "Parameters ± standard error" if has_errors else "Parameters",
        _listed(pairs, _MOST_PARAMS),
    )


def _caveats(
    snapshot: Snapshot, valued: Sequence[FrozenTrial], on_card: Sequence[FrozenTrial]
) -> Iterator[str]:
    """Yield a sentence for each of the dashboard's own figures that could mislead."""
    best = snapshot.best_trial
    card = on_card[0] if len(on_card) == 1 else None
    if best and card and card.values != best.values and not violation(card):
        yield f"The dashboard's \"Best Trial\", #{card.number}, goes by one run's value alone."
    if any(violation(trial) and CONSTRAINTS_KEY not in trial.system_attrs for trial in valued):
        yield '"History" draws infeasible trials as feasible.'
    if len(valued) >= LEAST_TRIALS and len(snapshot.model.trials.names) > 1:
        yield '"Hyperparameter Importance" shows where the best trials agree, not what matters.'


def _listed(items: Sequence[str], most: int = _MOST_NUMBERS) -> str:
    listed = ", ".join(items[:most])
    return f"{listed} and {len(items) - most} more" if len(items) > most else listed
