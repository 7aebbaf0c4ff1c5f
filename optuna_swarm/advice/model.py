"""What a study's trials say about settings that were never tried, and about those that were."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study

from optuna_swarm.advice.objective import ObjectiveModel
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.gp.surrogate import single_threaded
from optuna_swarm.samplers.checks import check_flag, check_integer

FEWEST_TRIALS = 8
"""With a value. From fewer, no model can be told from chance."""

_GRID = 41  # points along a parameter's range

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Effect:
    """An objective along one parameter's range, with the others as in ``params``."""

    parameter: str
    values: list[Any]
    """Points along the range, or the choices."""
    mean: Array
    deviation: Array
    """The band from ``mean - 2 * deviation`` to ``mean + 2 * deviation`` should hold the truth."""
    params: dict[str, Any]
    """The best setting that has the parameter."""


class StudyModel:
    """A model of a study's objectives, fitted to its trials as they are now.

    It takes any study, from any sampler, and changes nothing in it. Pruned trials count by what
    their curves promised. Failed ones, and values such as 1e9 that stand for a crash, are left out.

    Parameters
    ----------
    study : optuna.Study
    noisy : bool, optional
        Whether running a setting again gives another value. By default the trials tell.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 1) ** 2, n_trials=30)
    >>> mean, deviation = StudyModel(study).predict({"x": 3.0})
    >>> round(mean), deviation < 0.5
    (4, True)
    """

    def __init__(self, study: Study, *, noisy: bool | None = None) -> None:
        self._noisy = None if noisy is None else check_flag("noisy", noisy)
        self.trials = Trials(study)

    @cached_property
    def objectives(self) -> list[ObjectiveModel]:
        trials = self.trials
        if len(trials.complete) < FEWEST_TRIALS:
            raise ValueError(
                f"A model needs at least {FEWEST_TRIALS} complete trials with finite values, and "
                f"the study has {len(trials.complete)}."
            )
        if not trials.space.axes:
            raise ValueError("A model needs a parameter that varies, and the study has none.")
        cube, places = trials.space.cube, range(len(trials.signs))
        with single_threaded():
            return [ObjectiveModel(cube, trials.rated, i, self._noisy) for i in places]

    @property
    def is_possible(self) -> bool:
        """Whether there are enough trials for a model. If not, asking it raises ``ValueError``."""
        return len(self.trials.complete) >= FEWEST_TRIALS and bool(self.trials.space.axes)

    @property
    def score(self) -> Any:
        """The R² of predicting each trial from all the others: 1 is perfect, and 0 is no use."""
        return self.trials.one_or_all([model.score for model in self.objectives])

    @property
    def is_reliable(self) -> bool:
        """Whether every objective's left-out trials are predicted clearly better than by chance."""
        return self.is_possible and all(model.is_reliable for model in self.objectives)

    @property
    def noise(self) -> Any:
        """The standard deviation of the noise among the best trials; 0 for an exact objective."""
        return self.trials.one_or_all([model.noise for model in self.objectives])

    def predict(self, params: Any) -> tuple[Any, Any]:
        """Return the mean and the standard deviation of the noise-free objective.

        ``params`` is one setting, which gives two floats, or a list or data frame of them, which
        gives two arrays. Several objectives add a last axis. A model that is not reliable warns,
        and gives at least the spread of the study's values as the deviation.
        """
        models, is_one = self.objectives, isinstance(params, Mapping)
        if hasattr(params, "columns"):
            params = params.to_dict("records")
        elif hasattr(params, "to_dict"):  # a row of a frame
            params, is_one = params.to_dict(), True
        if not is_one and (isinstance(params, str) or not isinstance(params, Sequence)):
            raise TypeError(f"params must be a dict, or a list or frame of them, got {params!r}.")
        x = self._encode([params] if is_one else params)
        if not self.is_reliable:
            warnings.warn(
                f"The model cannot predict the study's own trials (R² {np.min(self.score):.2f} "
                "when each is left out), so its predictions say little. Run more trials.",
                stacklevel=2,
            )
        both = np.stack([self._predict(x, place) for place in range(len(models))], axis=-1)
        mean, deviation = both[..., 0] if len(models) == 1 else both
        if not is_one:
            return mean, deviation
        return (mean.item(), deviation.item()) if len(models) == 1 else (mean[0], deviation[0])

    def importances(self, objective: int = 0) -> dict[str, float]:
        """Return each parameter's share of the variation over the whole space, highest first."""
        model = self.objectives[self._place(objective)]
        with single_threaded():
            effects = model.total_effects()
        shares = zip(self.trials.space.axes, (effects / (effects.sum() or 1)).tolist(), strict=True)
        return dict(sorted(shares, key=lambda pair: -pair[1]))

    def effect(self, parameter: str, objective: int = 0) -> Effect:
        """Return an objective along a parameter's range, through the best setting."""
        place, axes = self._place(objective), self.trials.space.axes
        if parameter not in axes:
            raise ValueError(f"parameter must be one of {list(axes)}, got {parameter!r}.")
        index, order = list(axes).index(parameter), self.ranking(place)
        users = order[~np.isnan(self.trials.x[order, index])]
        if not len(users):
            raise ValueError(f"No complete trial has the parameter {parameter!r}.")
        x = self.along(index, users[0], order)
        mean, deviation = self._predict(x, place, as_tried=False)
        values = [axes[parameter].decode(u) for u in x[:, index].tolist()]
        return Effect(parameter, values, mean, deviation, self.trials.params(users[0]))

    @cached_property
    def estimates(self) -> tuple[Array, Array]:
        """The minimised values of the complete trials without their noise, and their deviations."""
        trials = self.trials
        mean, deviation = trials.values.copy(), np.zeros(trials.values.shape)
        for place, model in enumerate(self.objectives):
            if model.is_noisy:
                mean[:, place], deviation[:, place] = model.predict(trials.x)
        return mean, deviation

    def ranking(self, place: int) -> Rows:
        """Return the rows of the complete trials: the feasible first, and then the best first."""
        return np.lexsort((self.estimates[0][:, place], ~self.trials.is_feasible))

    def along(self, index: int, row: int, order: Rows) -> Array:
        """Return a complete trial's point, moved along one coordinate from end to end.

        Parameters that the move switches on are those of the first trial in ``order`` with them.
        """
        cube, x = self.trials.space.cube, self.trials.x[[row, *order]]
        whole = np.nan_to_num(x[np.isnan(x).argmin(axis=0), np.arange(cube.size)], nan=0.5)
        count = cube.choices[index]
        grid = (np.arange(count) + 0.5) / count if count else np.linspace(0, 1, _GRID)
        moved = np.tile(whole, (len(grid), 1))
        moved[:, index] = grid
        moved = self.objectives[0].surrogate.as_suggested(
            moved, np.tile(~np.isnan(x[0]), (len(grid), 1))
        )
        return np.asarray(moved[np.unique(moved[:, index], return_index=True)[1]])

    def _place(self, objective: int) -> int:
        return check_integer("objective", objective, 0, len(self.trials.signs) - 1)

    def _predict(self, x: Array, place: int, *, as_tried: bool = True) -> Array:
        model = self.objectives[place]
        mean, deviation = model.predict(x, as_tried=as_tried)
        if not model.is_reliable:
            deviation = np.where(deviation > 0, np.maximum(deviation, model.spread), 0.0)
        return np.array([self.trials.signs[place] * mean, deviation])

    def _encode(self, settings: Sequence[Mapping[str, Any]]) -> Array:
        names = list(self.trials.space.axes)
        x = np.reshape([self.trials.encode(params) for params in settings], (-1, len(names)))
        used = self.objectives[0].surrogate.conditions.active(x, ~np.isnan(x))
        for row, column in np.argwhere(used & np.isnan(x))[:1]:
            raise ValueError(f"The setting {dict(settings[row])} lacks {names[column]!r}.")
        return np.where(used, x, np.nan)
