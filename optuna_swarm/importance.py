"""Parameter importances that the crowded trials of a local search do not distort."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from optuna import Study
from optuna.importance import BaseImportanceEvaluator
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.surrogates.sensitivity import total_effects
from optuna_swarm.samplers.space import SpaceLearner


class SwarmImportanceEvaluator(BaseImportanceEvaluator):
    """Says how much of the objective's variation over the whole space each parameter causes.

    Optuna's default evaluator asks in which parameters the best trials agree. Those of a local
    search agree in all of them, so there it can rank an unused parameter first. This one fits a
    Gaussian process to trials that lie apart, and measures each parameter's total effect on it,
    interactions included. Differences among bad values count for less than those among good ones.

    It takes any study. A conditional parameter counts for as much of the space as it is used in.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> def objective(trial):
    ...     trial.suggest_float("unused", -5, 5)
    ...     return (trial.suggest_float("x", -5, 5) - 1) ** 2
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(objective, n_trials=50)
    >>> list(optuna.importance.get_param_importances(study, evaluator=SwarmImportanceEvaluator()))
    ['x', 'unused']
    """

    def evaluate(
        self,
        study: Study,
        params: list[str] | None = None,
        *,
        target: Callable[[FrozenTrial], float] | None = None,
    ) -> dict[str, float]:
        """Return the importances, the highest first. Lower values of ``target`` count as better."""
        if target is None and len(study.directions) > 1:
            raise ValueError(
                "The study has several objectives: choose one with `target`, such as "
                "`target=lambda trial: trial.values[0]`."
            )
        sign = -1 if target is None and study.direction == StudyDirection.MAXIMIZE else 1
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        names = sorted({name for trial in complete for name in trial.params})
        if isinstance(params, str) or (params and set(params) - set(names)):
            raise ValueError(f"params must be a list of names among {names}, not {params!r}.")

        learner = SpaceLearner({})
        for trial in complete:
            learner.learn(trial.distributions)
        space, rows, values = learner.space(), [], []
        for trial in complete:
            x, value = space.encode(trial.params), target(trial) if target else trial.values[0]
            if math.isfinite(value) and not (np.abs(x - 0.5) > 0.5 + 1e-9).any():
                rows.append(x)
                values.append(sign * value)
        if len(rows) < 2:
            raise ValueError("Importances need at least two complete trials with finite values.")

        effects = dict.fromkeys(names, 0.0)
        if space.axes:
            found = total_effects(space.cube, np.array(rows), np.array(values, dtype=float))
            effects |= zip(space.axes, found.tolist(), strict=True)
        wanted = names if params is None else params
        return {name: effects[name] for name in sorted(wanted, key=lambda name: -effects[name])}
