"""Parameter importances that the crowded trials of a local search do not distort."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from optuna import Study
from optuna.importance import BaseImportanceEvaluator
from optuna.trial import FrozenTrial

from optuna_swarm.advice.objective import ObjectiveModel
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.gp.surrogate import single_threaded


class SwarmImportanceEvaluator(BaseImportanceEvaluator):
    """Says how much of the objective's variation over the whole space each parameter causes.

    Optuna's default evaluator asks in which parameters the best trials agree. Those of a local
    search agree in all of them, so there it can rank an unused parameter first. This one measures
    each parameter's total effect, interactions included, on the model that ``StudyModel`` fits.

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
        trials = Trials(study, finds_diverged=target is None)
        names = sorted(
            {name for seen in trials.complete for name in trials.stored[seen.number].params}
        )
        if isinstance(params, str) or (params and set(params) - set(names)):
            raise ValueError(f"params must be a list of names among {names}, not {params!r}.")

        rated = trials.rated
        if target:
            values = ((seen, float(target(trials.stored[seen.number]))) for seen in trials.complete)
            rated = [
                replace(seen, values=(value,)) for seen, value in values if math.isfinite(value)
            ]
        if sum(seen.usable for seen in rated) < 2:
            raise ValueError("Importances need at least two complete trials with finite values.")

        effects = dict.fromkeys(names, 0.0)
        if trials.space.axes:
            with single_threaded():
                found = ObjectiveModel(trials.space.cube, rated, 0).total_effects()
            effects |= zip(trials.space.axes, found.tolist(), strict=True)
        wanted = names if params is None else params
        return {name: effects[name] for name in sorted(wanted, key=lambda name: -effects[name])}
