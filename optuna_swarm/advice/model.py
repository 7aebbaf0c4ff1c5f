"""What a study's trials say about settings that were never tried, and about those that were."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from optuna import Study

from optuna_swarm.advice.constraints import Feasibility
from optuna_swarm.advice.drift import DriftModel, find_drift
from optuna_swarm.advice.noise import MeasuredNoise, measure_noise, remove_noise
from optuna_swarm.advice.objective import ObjectiveModel
from optuna_swarm.advice.trials import Rows, Trials, setting_keys
from optuna_swarm.algorithms.base import Array, Cube, rank_of
from optuna_swarm.algorithms.feasible import FeasibleRegion
from optuna_swarm.algorithms.gp.surrogate import Prediction, single_threaded
from optuna_swarm.algorithms.local.noisy_fit import Neighbours
from optuna_swarm.algorithms.noise import NoiseKind
from optuna_swarm.samplers.checks import check_flag, check_integer

FEWEST_TRIALS = 8
"""A model needs this many trials with a value. From fewer, none can be told from chance."""

CAUTION = 1.0
"""The deviations that count against a setting, so that a lone lucky trial does not win."""

# A line along a numeric parameter's range has this many points.
_POINTS_ON_LINE = 41
# A repeat among this many last trials shows how the objective behaves now.
_RECENT_TRIALS = 5


@dataclass(frozen=True)
class Effect:
    """An objective along one parameter's range, as :meth:`StudyModel.effect` returns it.

    Attributes
    ----------
    parameter : str
        The name of the parameter that varies.
    values : list
        Points along its range, or its choices.
    mean : numpy.ndarray
        The expected objective at each of ``values``.
    deviation : numpy.ndarray
        The standard deviation of each expectation. The band from ``mean - 2 * deviation`` to
        ``mean + 2 * deviation`` should hold the truth.
    params : dict
        The best setting that has the parameter. The other parameters stay at these values.
    """

    parameter: str
    values: list[Any]
    mean: Array
    deviation: Array
    params: dict[str, Any]


class StudyModel:
    """A model of a study's objectives, fitted to its trials as they are now.

    Pruned trials count by what their curves promised. Failed ones, and values such as 1e9 that
    stand for a crash, are left out. It needs 8 complete trials, and models at most 250.

    Parameters
    ----------
    study : optuna.Study
        Any study, from any sampler. Nothing in it is changed.
    noisy : bool, optional
        Whether running a setting again gives another value. By default this is known only from
        settings that were run again, and from :func:`report_standard_error`.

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
        self._drift_models: dict[int, DriftModel] = {}

    @property
    def is_possible(self) -> bool:
        """Whether there are enough trials for a model. If not, asking it raises ``ValueError``."""
        return len(self.trials.complete) >= FEWEST_TRIALS and bool(self.trials.space.axes)

    @property
    def score(self) -> Any:
        """The R² of predicting each trial from all the others: 1 is perfect, and 0 is no use.

        With several objectives it is a tuple.
        """
        return self.trials.float_or_tuple([model.score for model in self.objectives])

    @property
    def is_reliable(self) -> bool:
        """Whether every objective's left-out trials are predicted clearly better than by chance."""
        return self.is_possible and all(model.is_reliable for model in self.objectives)

    @property
    def noise(self) -> Any:
        """The standard deviation of the noise among the best trials. It is 0 if there is none.

        If it is unknown whether there is any, this is how large it would be. With several
        objectives it is a tuple.
        """
        return self.trials.float_or_tuple([model.noise for model in self.objectives])

    def predict(self, params: Any) -> tuple[Any, Any]:
        """Return the mean and the standard deviation of the noise-free objective.

        Parameters
        ----------
        params : dict, list of dict or pandas.DataFrame
            One setting or several. Each needs all the parameters that it would use.

        Returns
        -------
        mean, deviation : float or numpy.ndarray
            Floats for one setting, and arrays for a list or a frame. Several objectives add a last
            axis.

        Raises
        ------
        ValueError
            If the trials are too few for a model, or if a setting lacks a parameter or has a value
            that the study does not know.

        Warns
        -----
        UserWarning
            If the model is not reliable. The deviation at an untried setting is then at least the
            spread of the study's values.
        """
        n_objectives = len(self.objectives)
        settings, is_single = _as_settings(params)
        x = self._encode(settings)
        if not self.is_reliable:
            warnings.warn(
                f"The model cannot predict the study's own trials (R² {np.min(self.score):.2f} "
                "when each is left out), so its predictions say little. Run more trials.",
                stacklevel=2,
            )
        predictions = [self._predict(x, objective) for objective in range(n_objectives)]
        mean = self.trials.signs * np.column_stack([each.mean for each in predictions])
        deviation = np.column_stack([each.deviation for each in predictions])
        if n_objectives > 1:
            return (mean[0], deviation[0]) if is_single else (mean, deviation)
        return (mean.item(), deviation.item()) if is_single else (mean[:, 0], deviation[:, 0])

    def importances(self, objective: int = 0) -> dict[str, float]:
        """Return each parameter's share of the objective's variation over the whole space.

        Parameters
        ----------
        objective : int, default=0
            The objective's position in the study's ``directions``.

        Returns
        -------
        dict
            The shares by name, highest first. They are the total Sobol effects, scaled to sum to 1.
        """
        model = self.objectives[self._check_objective(objective)]
        with single_threaded():
            effects = model.total_effects()
        shares = zip(self.trials.space.axes, (effects / (effects.sum() or 1)).tolist(), strict=True)
        return dict(sorted(shares, key=lambda pair: -pair[1]))

    def effect(self, parameter: str, objective: int = 0) -> Effect:
        """Return an objective along a parameter's range, through the best setting.

        Parameters
        ----------
        parameter : str
            The name of the parameter to vary.
        objective : int, default=0
            The objective's position in the study's ``directions``.

        Returns
        -------
        Effect
            The expected values, with their deviations.
        """
        objective = self._check_objective(objective)
        axes = self.trials.space.axes
        if parameter not in axes:
            raise ValueError(f"parameter must be one of {list(axes)}, got {parameter!r}.")
        coordinate = list(axes).index(parameter)
        order = self.ranking(objective)
        rows = self.trials.rows_using(coordinate, order)
        if not len(rows):
            raise ValueError(f"No complete trial has the parameter {parameter!r}.")
        x = self.line_through(rows[0], coordinate, order)
        mean, deviation = self._predict_by_model(x, objective)
        values = [axes[parameter].decode(u) for u in x[:, coordinate].tolist()]
        mean = self.trials.signs[objective] * mean
        return Effect(parameter, values, mean, deviation, self.trials.params(rows[0]))

    # The members below serve the other modules of this package, and are no part of the documented
    # interface. They work on rows, points and minimised values.

    @cached_property
    def objectives(self) -> list[ObjectiveModel]:
        """The model of each objective.

        :meta private:
        """
        trials = self.trials
        if len(trials.complete) < FEWEST_TRIALS:
            raise ValueError(
                f"A model needs at least {FEWEST_TRIALS} complete trials with finite values, and "
                f"the study has {len(trials.complete)}."
            )
        if not trials.space.axes:
            raise ValueError("A model needs a parameter that varies, and the study has none.")
        with single_threaded():
            return [
                ObjectiveModel(trials.space.cube, trials.rated, objective, measured)
                for objective, measured in enumerate(self.measured_noise)
            ]

    @cached_property
    def measured_noise(self) -> list[MeasuredNoise]:
        """What repeats, reported errors and the user say of each objective's noise.

        :meta private:
        """
        trials = self.trials
        if self._noisy is False:
            return [MeasuredNoise("exact")] * trials.n_objectives
        measured = [
            measure_noise(trials.noise, objective, trials.x, values)
            for objective, values in enumerate(trials.values.T)
        ]
        if self._noisy:
            return [each._replace(kind="noisy") for each in measured]
        return measured

    @property
    def drifts(self) -> list[bool]:
        """Whether each objective has changed while the study ran.

        :meta private:
        """
        return [times is not None for times in self._drift_times]

    @cached_property
    def noise_kinds(self) -> list[NoiseKind]:
        """Each objective's kind of noise.

        An early tie does not show that a drifting objective is exact now, though a recent one does.

        :meta private:
        """
        kinds = [measured.kind for measured in self.measured_noise]
        recent = np.sort(self.trials.numbers)[-_RECENT_TRIALS:]
        repeats = self.trials.noise.repeated.values()
        if self._noisy is not None or any(runs[-1].number in recent for runs in repeats):
            return kinds
        return [
            "unknown" if kind == "exact" and self.drifts[objective] else kind
            for objective, kind in enumerate(kinds)
        ]

    @cached_property
    def feasibility(self) -> Feasibility:
        """Which trials meet the constraints.

        :meta private:
        """
        return Feasibility(self.trials, has_model=self.is_possible, is_exact=self._noisy is False)

    def denoised(self, objective: int) -> Prediction:
        """Return each row's true value, on the assumption that the objective is noisy.

        :meta private:
        """
        trials = self.trials
        values = trials.values[:, objective]
        means = trials.setting_means(values, trials.reported_errors(objective))
        if not self.is_possible:
            if noise := self.measured_noise[objective].deviation:
                return Prediction(means.mean, means.errors(noise))
            # All of the spread of so few trials may be noise. Equal values give no bound at all.
            with np.errstate(over="ignore"):
                spread = values.std(ddof=1) if len(values) > 1 else 0.0
            return Prediction(means.mean, np.full(len(values), spread or np.inf))
        if self.drifts[objective]:
            return self.predict_untried(trials.x, objective)
        model = self.objectives[objective]
        return remove_noise(means, model.smooth(trials.x), model.unfitted, model.noise)

    def predict_untried(self, x: Array, objective: int) -> Prediction:
        """Return what the model alone expects of some points, at the time of the last trial.

        :meta private:
        """
        if (times := self._drift_times[objective]) is None:
            return self.objectives[objective].predict(x)
        if objective not in self._drift_models:
            self._drift_models[objective] = DriftModel(self.trials, objective, times)
        return self._drift_models[objective].predict(x)

    @cached_property
    def estimates(self) -> Prediction:
        """Each row's values less any measured noise, with a column for each objective.

        :meta private:
        """
        mean = self.trials.values.copy()
        deviation = np.zeros(mean.shape)
        for objective, measured in enumerate(self.measured_noise):
            if measured.kind == "noisy":
                mean[:, objective], deviation[:, objective] = self.denoised(objective)
        return Prediction(mean, deviation)

    @cached_property
    def cautious_values(self) -> Array:
        """The values by which rows are compared: their estimates plus ``CAUTION`` deviations.

        :meta private:
        """
        mean, deviation = self.estimates
        return mean + CAUTION * np.where(np.isfinite(deviation), deviation, 0.0)

    @cached_property
    def tiers(self) -> Rows:
        """A number for each row. A trial of a lower tier is better whatever its value.

        Feasible trials come first. Among them come first those in the current ranges, and among
        those the ones that meet any noisy constraint by a safe margin.

        :meta private:
        """
        tiers = np.zeros(len(self.trials.complete), dtype=np.intp)
        tiers[~self.feasibility.is_feasible] += 4
        tiers[~self.trials.is_in_range] += 2
        tiers[~self.feasibility.is_safe] += 1
        return tiers

    def ranking(self, objective: int) -> Rows:
        """Return all rows, the best in one objective first.

        :meta private:
        """
        order = np.lexsort((self.cautious_values[:, objective], self.trials.violations, self.tiers))
        if self.trials.n_objectives == 1 and self.best_noisy_fit is not None:
            return move_to_front(order, self.best_noisy_fit)
        return order

    @cached_property
    def best_noisy_fit(self) -> int | None:
        """The best row of a fit with noisy residuals, which show it better than their sums do.

        :meta private:
        """
        trials = self.trials
        usable = [trial for trial in trials.observed if trial.usable]
        luckiest = min(usable, key=rank_of, default=None)
        if luckiest is None or luckiest.fit is None:
            return None
        floats = luckiest.active & trials.space.cube.continuous
        if not floats.any():
            return None
        with np.errstate(all="ignore"):
            found = Neighbours(luckiest, trials.observed, floats).least_on_average()
        if found is None:
            return None
        row = int(np.argmax(trials.numbers == found[0].number))
        return row if self.tiers[row] == self.tiers.min() else None

    def line_through(self, row: int, coordinate: int, order: Rows) -> Array:
        """Return a row's point, moved along one coordinate from end to end.

        Parameters that the move switches on are those of the first row in ``order`` with them.
        In a mixture the other amounts make way, in proportion, and the ends are those it allows.

        :meta private:
        """
        cube = self.trials.space.cube
        x = self.trials.x[[row, *order]]
        first_with_value = np.isnan(x).argmin(axis=0)
        filled = np.nan_to_num(x[first_with_value, np.arange(cube.size)], nan=0.5)
        if n_choices := cube.choices[coordinate]:
            grid = (np.arange(n_choices) + 0.5) / n_choices
        else:
            grid = np.linspace(*cube.reach(coordinate), _POINTS_ON_LINE)
        line = np.tile(filled, (len(grid), 1))
        line[:, coordinate] = grid
        if cube.mixtures:
            line = _within_mixtures(cube, line, filled, coordinate)
        is_used = np.tile(~np.isnan(x[0]), (len(line), 1))
        line = self.objectives[0].surrogate.as_suggested(line, is_used)
        # Rounding to whole numbers or steps can make several points equal.
        _, distinct = np.unique(line[:, coordinate], return_index=True)
        return np.asarray(line[distinct])

    @cached_property
    def _drift_times(self) -> list[Array | None]:
        """For each objective that drifts, the time of each row; None for the others."""
        n_objectives = self.trials.n_objectives
        if not self.is_possible:
            return [None] * n_objectives
        return [find_drift(self.trials, objective) for objective in range(n_objectives)]

    def _check_objective(self, objective: int) -> int:
        return check_integer("objective", objective, 0, self.trials.n_objectives - 1)

    def _predict(self, x: Array, objective: int) -> Prediction:
        """Predict some points: those that were tried from their runs, and the others by model."""
        mean, deviation = self._predict_by_model(x, objective)
        row_of = dict(zip(setting_keys(self.trials.x), self.trials.settings, strict=True))
        rows = np.array([row_of.get(key, -1) for key in setting_keys(x)], dtype=np.intp)
        is_tried = rows >= 0
        if is_tried.any():
            tried = self._predict_rows(objective)
            mean[is_tried] = tried.mean[rows[is_tried]]
            deviation[is_tried] = tried.deviation[rows[is_tried]]
        return Prediction(mean, deviation)

    def _predict_by_model(self, x: Array, objective: int) -> Prediction:
        """Return `predict_untried`, with wider deviations if the model is not reliable."""
        model = self.objectives[objective]
        mean, deviation = self.predict_untried(x, objective)
        if not model.is_reliable:
            deviation = np.maximum(deviation, model.spread)
        return Prediction(mean, deviation)

    def _predict_rows(self, objective: int) -> Prediction:
        """Return the true value of each row's setting."""
        scored = self.trials.values[:, objective]
        if self.noise_kinds[objective] == "exact":
            return Prediction(scored, np.zeros(len(scored)))
        mean, deviation = self.denoised(objective)
        if self.noise_kinds[objective] == "noisy":
            return Prediction(mean, deviation)
        # The noise is unknown, so the deviation reaches from a score to its value under noise.
        return Prediction(scored, np.hypot(mean - scored, deviation))

    def _encode(self, settings: Sequence[Mapping[str, Any]]) -> Array:
        """Return the points of a user's settings, without the parameters that they do not use."""
        names = list(self.trials.space.axes)
        x = np.reshape([self.trials.encode(params) for params in settings], (-1, len(names)))
        is_used = self.objectives[0].surrogate.conditions.active(x, ~np.isnan(x))
        missing = np.argwhere(is_used & np.isnan(x))
        if len(missing):
            position, coordinate = missing[0]
            raise ValueError(f"The setting {dict(settings[position])} lacks {names[coordinate]!r}.")
        return np.where(is_used, x, np.nan)


def as_model(study: Study | StudyModel) -> StudyModel:
    """Return the model of a study, unless it is a model already."""
    return study if isinstance(study, StudyModel) else StudyModel(study)


def move_to_front(order: Rows, row: int) -> Rows:
    """Return the same order of rows, but with ``row`` first."""
    return np.array([row, *order[order != row]])


def _within_mixtures(cube: Cube, line: Array, origin: Array, coordinate: int) -> Array:
    """Balance the points of a line, and drop those that cannot be. One is always left."""
    line = cube.balanced(line, np.arange(cube.size) == coordinate)
    is_kept = cube.is_balanced(line)
    if is_kept.any():
        return np.asarray(line[is_kept])
    return FeasibleRegion(cube).pull_in(origin, np.random.default_rng(0))[None]


def _as_settings(params: Any) -> tuple[Sequence[Mapping[str, Any]], bool]:
    """Return the settings that `StudyModel.predict` was given, and whether it was a single one."""
    if isinstance(params, Mapping):
        return [params], True
    if hasattr(params, "columns"):  # a data frame
        return params.to_dict("records"), False
    if hasattr(params, "to_dict"):  # a row of a data frame
        return [params.to_dict()], True
    if isinstance(params, str) or not isinstance(params, Sequence):
        raise TypeError(f"params must be a dict, or a list or frame of them, got {params!r}.")
    return params, False
