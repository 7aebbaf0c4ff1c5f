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

    Notes
    -----
    A parameter's total (Sobol) effect is the variance that goes away if the parameter is held
    fixed. Values are taken on a logarithmic scale of their distance to the best, so that a few
    terrible trials do not decide the ranking.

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
        """Return the importances. ``optuna.importance.get_param_importances`` calls this.

        Parameters
        ----------
        study : optuna.Study
            A study with at least two complete trials.
        params : list of str, optional
            The parameters to assess. By default, all that complete trials have.
        target : callable, optional
            Gives the quantity to explain from a trial, of which lower counts as better. By default
            it is the objective value. A study of several objectives needs it.

        Returns
        -------
        dict
            Each parameter's total effect by name, the highest first.
        """
        if target is None and len(study.directions) > 1:
            raise ValueError(
                "The study has several objectives: choose one with `target`, such as "
                "`target=lambda trial: trial.values[0]`."
            )
        trials = Trials(study, finds_diverged=target is None)
        complete = [trials.stored[number] for number in trials.numbers.tolist()]
        names = sorted({name for trial in complete for name in trial.params})
        if isinstance(params, str) or (params and set(params) - set(names)):
            raise ValueError(f"params must be a list of names among {names}, not {params!r}.")

        rated = trials.rated
        if target:
            values = [float(target(trial)) for trial in complete]
            rated = [
                replace(observation, values=(value,))
                for observation, value in zip(trials.complete, values, strict=True)
                if math.isfinite(value)
            ]
        if sum(observation.usable for observation in rated) < 2:
            raise ValueError("Importances need at least two complete trials with finite values.")

        effects = dict.fromkeys(names, 0.0)
        if trials.space.axes:
            with single_threaded():
                total_effects = ObjectiveModel(trials.space.cube, rated, 0).total_effects()
            effects |= zip(trials.space.axes, total_effects.tolist(), strict=True)
        wanted = names if params is None else params
        return {name: effects[name] for name in sorted(wanted, key=lambda name: -effects[name])}
