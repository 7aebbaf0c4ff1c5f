"""What a study's trials say about settings that were never tried, and about those that were."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from optuna import Study

from optuna_swarm.advice.drift import DriftModel, find_times
from optuna_swarm.advice.limits import Limits
from optuna_swarm.advice.noise import Measurement, measure, without_noise
from optuna_swarm.advice.objective import ObjectiveModel
from optuna_swarm.advice.trials import Rows, Trials, keys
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

# The number of points along a parameter's range.
_GRID = 41
# A repeat among this many last trials shows how the objective behaves now.
_RECENT_TRIALS = 5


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
        with single_threaded():
            return [
                ObjectiveModel(trials.space.cube, trials.rated, place, measured)
                for place, measured in enumerate(self.measurements)
            ]

    @cached_property
    def measurements(self) -> list[Measurement]:
        """What repeats, reported errors and the user say of each objective's noise."""
        trials = self.trials
        if self._noisy is False:
            return [Measurement("exact") for _ in trials.signs]
        found = [measure(trials.noise, i, trials.x, each) for i, each in enumerate(trials.values.T)]
        return [each._replace(kind="noisy") for each in found] if self._noisy else found

    @property
    def drifts(self) -> list[bool]:
        """Whether each objective has changed while the study ran."""
        return [times is not None for times in self._times]

    @cached_property
    def _times(self) -> list[Array | None]:
        places = range(len(self.trials.signs))
        return [find_times(self.trials, place) if self.is_possible else None for place in places]

    @cached_property
    def kinds(self) -> list[NoiseKind]:
        """Each objective's kind of noise.

        An early tie does not show that a drifting objective is exact now, though a recent one does.
        """
        trials, kinds = self.trials, [measured.kind for measured in self.measurements]
        recent = np.sort(trials.numbers)[-_RECENT_TRIALS:]
        is_fresh = any(runs[-1].number in recent for runs in trials.noise.repeated.values())
        if self._noisy is not None or is_fresh:
            return kinds
        return ["unknown" if k == "exact" and self.drifts[i] else k for i, k in enumerate(kinds)]

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.trials, has_model=self.is_possible, is_exact=self._noisy is False)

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
        """The standard deviation of the noise among the best trials. It is 0 if there is none.

        If it is unknown whether there is any, this is how large it would be.
        """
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

    def if_noisy(self, place: int) -> Prediction:
        """Return the complete trials' minimised values without their noise, if there is noise."""
        trials, measured = self.trials, self.measurements[place]
        values = trials.values[:, place]
        runs = trials.runs(values, trials.reported_errors(place))
        if not self.is_possible:
            if measured.deviation:
                return Prediction(runs.mean, runs.errors(measured.deviation))
            # All of the spread of so few trials may be noise. Equal values give no bound at all.
            with np.errstate(over="ignore"):
                spread = values.std(ddof=1) if len(values) > 1 else 0.0
            return Prediction(runs.mean, np.full(len(values), spread or np.inf))
        if self.drifts[place]:
            return self.untried(trials.x, place)
        model = self.objectives[place]
        return without_noise(runs, model.smooth(trials.x), model.unfitted, model.noise)

    def untried(self, x: Array, place: int) -> Prediction:
        """Return the minimised values that the model alone expects of some points, as of now."""
        if (times := self._times[place]) is None:
            return self.objectives[place].predict(x)
        if place not in self._drift_models:
            self._drift_models[place] = DriftModel(self.trials, place, times)
        return self._drift_models[place].predict(x)

    @cached_property
    def estimates(self) -> tuple[Array, Array]:
        """The complete trials' minimised values and their deviations, less any measured noise."""
        trials = self.trials
        mean, deviation = trials.values.copy(), np.zeros(trials.values.shape)
        for place, measured in enumerate(self.measurements):
            if measured.kind == "noisy":
                mean[:, place], deviation[:, place] = self.if_noisy(place)
        return mean, deviation

    @cached_property
    def merits(self) -> Array:
        """The minimised values by which the complete trials are compared."""
        mean, deviation = self.estimates
        return mean + CAUTION * np.where(np.isfinite(deviation), deviation, 0.0)

    @cached_property
    def tiers(self) -> Rows:
        """A trial of a lower tier is better whatever its value.

        Feasible trials come first. Among them come first those in today's ranges, and among those
        the ones that are safely inside any noisy limit.
        """
        limits = self.limits
        return np.asarray(4 * ~limits.is_feasible + 2 * ~self.trials.is_in_range + ~limits.is_safe)

    def ranking(self, place: int) -> Rows:
        """Return the rows of the complete trials, the best in one objective first."""
        order = np.lexsort((self.merits[:, place], self.trials.violations, self.tiers))
        if len(self.trials.signs) == 1 and self.best_fit is not None:
            return np.array([self.best_fit, *order[order != self.best_fit]])
        return order

    @cached_property
    def best_fit(self) -> int | None:
        """The row of the best trial of a noisy fit, which residuals show better than values do."""
        trials = self.trials
        usable = [trial for trial in trials.observed if trial.usable]
        luckiest = min(usable, key=rank_of, default=None)
        if luckiest is None or luckiest.fit is None:
            return None
        if not (floats := luckiest.active & trials.space.cube.continuous).any():
            return None
        with np.errstate(all="ignore"):
            found = Neighbours(luckiest, trials.observed, floats).least_on_average()
        if found is None:
            return None
        row = int(np.argmax(trials.numbers == found[0].number))
        return row if self.tiers[row] == self.tiers.min() else None

    def along(self, index: int, row: int, order: Rows) -> Array:
        """Return a complete trial's point, moved along one coordinate from end to end.

        Parameters that the move switches on are those of the first trial in ``order`` with them.
        In a mixture the other amounts make way, in proportion, and the ends are those it allows.
        """
        cube, x = self.trials.space.cube, self.trials.x[[row, *order]]
        whole = np.nan_to_num(x[np.isnan(x).argmin(axis=0), np.arange(cube.size)], nan=0.5)
        count = cube.choices[index]
        grid = (np.arange(count) + 0.5) / count if count else np.linspace(*cube.reach(index), _GRID)
        moved = np.tile(whole, (len(grid), 1))
        moved[:, index] = grid
        if cube.mixtures:
            moved = _within_mixtures(cube, moved, whole, index)
        moved = self.objectives[0].surrogate.as_suggested(
            moved, np.tile(~np.isnan(x[0]), (len(moved), 1))
        )
        return np.asarray(moved[np.unique(moved[:, index], return_index=True)[1]])

    def _place(self, objective: int) -> int:
        return check_integer("objective", objective, 0, len(self.trials.signs) - 1)

    def _predict(self, x: Array, place: int, *, as_tried: bool = True) -> Array:
        model = self.objectives[place]
        mean, deviation = self.untried(x, place)
        if not model.is_reliable:
            deviation = np.maximum(deviation, model.spread)
        known = dict(zip(keys(self.trials.x), self.trials.settings, strict=True))
        rows = np.array([known.get(key, -1) for key in keys(x)], dtype=np.intp)
        if as_tried and (is_tried := rows >= 0).any():
            mean[is_tried], deviation[is_tried] = (e[rows[is_tried]] for e in self._tried(place))
        return np.array([self.trials.signs[place] * mean, deviation])

    def _tried(self, place: int) -> Prediction:
        """If the noise is unknown, the deviation reaches from a score to its value under noise."""
        scored = self.trials.values[:, place]
        if self.kinds[place] == "exact":
            return Prediction(scored, np.zeros(len(scored)))
        mean, deviation = self.if_noisy(place)
        if self.kinds[place] == "noisy":
            return Prediction(mean, deviation)
        return Prediction(scored, np.hypot(mean - scored, deviation))

    def _encode(self, settings: Sequence[Mapping[str, Any]]) -> Array:
        names = list(self.trials.space.axes)
        x = np.reshape([self.trials.encode(params) for params in settings], (-1, len(names)))
        used = self.objectives[0].surrogate.conditions.active(x, ~np.isnan(x))
        for row, column in np.argwhere(used & np.isnan(x))[:1]:
            raise ValueError(f"The setting {dict(settings[row])} lacks {names[column]!r}.")
        return np.where(used, x, np.nan)


def _within_mixtures(cube: Cube, line: Array, origin: Array, index: int) -> Array:
    """Balance the points of a line, and drop those that cannot be. One is always left."""
    line = cube.balanced(line, np.arange(cube.size) == index)
    is_kept = cube.is_balanced(line)
    if is_kept.any():
        return np.asarray(line[is_kept])
    return FeasibleRegion(cube).pull_in(origin, np.random.default_rng(0))[None]
