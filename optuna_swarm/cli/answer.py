"""What ``run`` and ``suggest`` say at the end: the best setting, how sure it is, and advice."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm import Recommendation, StudyModel, advise
from optuna_swarm.cli.problem_file import Problem, spelled

_MOST_OF_FRONT = 10


def shown(value: object, digits: int = 10) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else spelled(value)


def listed(values: Mapping[str, Any], digits: int = 10) -> str:
    """Return a setting or its results as ``a = 1, b = 2``."""
    return ", ".join(f"{name} = {shown(value, digits)}" for name, value in values.items())


def front_of(study: Study) -> list[FrozenTrial]:
    """Return the trials within the limits that no other beats in all objectives, one a setting."""
    distinct = {frozenset(trial.params.items()): trial for trial in reversed(study.best_trials)}
    return sorted(distinct.values(), key=lambda trial: trial.values)


def describe(problem: Problem, study: Study, result: Recommendation) -> list[str]:
    """Return the lines about the result. Its trial has the attribute "results"."""
    trial = study.get_trials(deepcopy=False)[result.number or 0]
    if not result.feasible:
        heading = f"Nothing meets the limits yet. The nearest is trial {trial.number}:"
    elif len(problem.directions) > 1:
        heading = f"The most balanced so far is trial {trial.number}:"
    else:
        heading = f"The best so far is trial {trial.number}:"
    lines = [
        heading,
        f"  setting: {listed(problem.tidy(trial.params))}",
        f"  results: {listed(trial.user_attrs['results'], 6)}",
    ]
    if result.feasible and np.isfinite(result.error).all():
        lines.append(result.text)
    elif result.feasible:
        lines.append("There are too few trials to say how sure that is.")
    front = front_of(study) if result.feasible and len(problem.directions) > 1 else []
    if len(front) > 1:
        members = front[:: math.ceil(len(front) / _MOST_OF_FRONT)]
        some = f" ({len(members)} of {len(front)})" if len(members) < len(front) else ""
        lines += ["", f"The trade-offs{some}, which no other setting beats in every objective:"]
        for member in members:
            values = dict(zip(problem.directions, member.values, strict=True))
            lines.append(f"  trial {member.number}: {listed(values, 6)}")
    return lines


def advice_lines(model: StudyModel, *left_out: str) -> list[str]:
    """Return the findings, but for these kinds. The result's text has asked for a repeat."""
    texts = [each.text for each in advise(model) if each.kind not in ("repeat", *left_out)]
    return ["", "Advice:", *(f"  {text}" for text in texts)] if texts else []
