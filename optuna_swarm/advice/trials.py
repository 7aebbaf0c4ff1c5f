"""A study's finished trials, read once into arrays with a row for each complete trial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna import Study

from optuna_swarm.algorithms.base import Array, Status
from optuna_swarm.algorithms.gp.surrogate import points
from optuna_swarm.algorithms.noise import Noise
from optuna_swarm.samplers import internals, known
from optuna_swarm.samplers.history import History
from optuna_swarm.samplers.mixtures import Mixtures

Rows = NDArray[np.intp]

# This stands for the coordinate of an unused parameter where points are compared, as NaN cannot be.
_UNUSED = -9.0


class SettingMeans(NamedTuple):
    """For each row, the mean of a quantity over all runs of that row's setting."""

    mean: Array
    counts: Array
    """The number of runs."""
    reported_errors: Array | None = None
    """The standard error of ``mean``, if the trials reported their standard errors."""

    def errors(self, noise: float) -> Array:
        """Return the standard error of ``mean``, where ``noise`` is the deviation of one run."""
        if self.reported_errors is None:
            return noise / np.sqrt(self.counts)
        return self.reported_errors


class Trials:
    """The finished trials of a study. Arrays have a row for each of ``complete``, oldest first.

    With ``finds_diverged``, an absurdly bad value such as 1e9 counts as a crash and not as a value.
    """

    def __init__(self, study: Study, *, finds_diverged: bool = True) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"study must be an optuna.Study, got {study!r:.200}.")
        attrs = internals.study_system_attrs(study)
        self.mixtures = Mixtures.stored(attrs)
        history = History(study, {}, self.mixtures, finds_diverged=finds_diverged)
        history.refresh(study)
        self.space = history.space
        self.has_known_constraints = bool(
            internals.read_study_record(attrs, known.KEY, known.FORMAT)
        )
        self.signs = np.array(history.signs)
        """For each objective, the factor between its value and its minimised value."""
        self.n_objectives = len(self.signs)
        self.labels = study.metric_names or _default_labels(self.n_objectives)
        """What to call each objective in a sentence."""
        self.stored = {trial.number: trial for trial in history.finished}
        """Optuna's own record of each finished trial, by number."""
        self.names = sorted({name for trial in history.finished for name in trial.params})
        """The names of all parameters, including those that have only ever had one value."""

        self.observed = [history.observe(trial) for trial in history.finished]
        """The trials as a sampler sees them: those outside the current ranges have no value."""
        measured = (trial.at_its_place for trial in self.observed)
        self.finished = [trial for trial in measured if np.isfinite(trial.x).all()]
        """The trials as they were measured, whether inside the current ranges or not."""
        self.rated = [trial for trial in self.finished if trial.usable or trial.pruned]
        """The trials that have a value, or a learning curve from which one is estimated."""
        self.complete = [trial for trial in self.rated if trial.usable]
        """The trials that have a value."""

        self.numbers = np.array([trial.number for trial in self.complete], dtype=int)
        self.x = points(self.complete).reshape(len(self.complete), len(self.space.axes))
        self.values = np.reshape([trial.values for trial in self.complete], (-1, self.n_objectives))
        """The minimised values, with a column for each objective."""
        outside = [trial.number for trial in self.observed if trial.status is Status.OUT_OF_RANGE]
        self.is_in_range = ~np.isin(self.numbers, outside)

        first_rows: dict[bytes, int] = {}
        rows = [first_rows.setdefault(key, row) for row, key in enumerate(setting_keys(self.x))]
        self.settings: Rows = np.array(rows, dtype=np.intp)
        """For each row, the first row with the same setting."""
        self.violations = np.array([trial.violation for trial in self.complete])
        self.never_violated = ~np.isin(self.settings, self.settings[self.violations > 0])
        """Whether a row's setting met the constraints in each of its runs."""
        self.noise = Noise()
        for trial in self.rated:
            self.noise.tell(trial)

    def params(self, row: int) -> dict[str, Any]:
        """Return the parameters of a complete trial."""
        return dict(self.stored[self.complete[row].number].params)

    def rows_using(self, coordinate: int, rows: Rows) -> Rows:
        """Return those of ``rows``, in their order, whose trials have a parameter."""
        return np.asarray(rows[~np.isnan(self.x[rows, coordinate])])

    def setting_means(self, values: Array, errors: Array | None = None) -> SettingMeans:
        """Average a value of each row over the runs of its setting, weighted by any ``errors``."""

        def sum_over_runs(numbers: Array) -> Array:
            return np.asarray(np.bincount(self.settings, numbers)[self.settings])

        counts = sum_over_runs(np.ones(len(values)))
        weights = np.ones(len(values))
        reported_errors = None
        if errors is not None:
            # Weights are inverse variances, relative to the setting's most precise run.
            smallest = np.full(len(errors), np.inf)
            np.minimum.at(smallest, self.settings, errors)
            smallest = smallest[self.settings]
            weights = np.divide(smallest, errors, out=weights, where=errors > 0) ** 2
            reported_errors = smallest / np.sqrt(sum_over_runs(weights))
        mean = sum_over_runs(weights / sum_over_runs(weights) * values)
        return SettingMeans(mean, counts, reported_errors)

    def reported_errors(self, objective: int) -> Array | None:
        """Return each row's reported standard error, or None if no trial reported one above 0.

        A trial that reported none gets the typical error of the others.
        """
        errors = [trial.errors[objective] if trial.errors else np.nan for trial in self.complete]
        if not any(error > 0 for error in errors):
            return None
        return np.asarray(np.nan_to_num(errors, nan=self.noise.deviation(objective) or 0.0))

    def float_or_tuple(self, numbers: Sequence[float] | Array) -> Any:
        """Return a number for each objective as users get it: a float, or a tuple of several."""
        return tuple(map(float, numbers)) if self.n_objectives > 1 else float(numbers[0])

    def encode(self, params: Mapping[str, Any]) -> Array:
        """Return the point of a user's setting. A frame's empty cells are parameters not in use."""
        if not isinstance(params, Mapping):
            raise TypeError(f"A setting must map parameters' names to values, got {params!r:.200}.")
        if unknown := [name for name in params if name not in self.names]:
            raise ValueError(f"The study has no parameter {unknown[0]!r}. It has {self.names}.")
        x = np.full(len(self.space.axes), np.nan)
        for coordinate, name in enumerate(self.space.axes):
            if name in params:
                x[coordinate] = self._encode_value(coordinate, name, params[name])
        return x

    def _encode_value(self, coordinate: int, name: str, value: Any) -> float:
        """Return one coordinate. A value outside the current range must have been tried before."""
        axis = self.space.axes[name]
        if _is_empty_cell(value):
            value = None  # None may be one of the parameter's choices.
        if not np.isnan(axis.locate(value)):
            encoded = axis.encode(value)
            if axis.covers(value) or encoded in self.x[:, coordinate]:
                return encoded
        elif value is None:
            return np.nan
        allowed = getattr(axis.distribution, "choices", f"{axis.low:g} to {axis.high:g}")
        raise ValueError(f"{name!r} is {value!r}, but the study only knows {allowed}.")


def without_nan(x: Array) -> Array:
    """Return points in which unused parameters equal each other, and are far from any used one."""
    return np.asarray(np.nan_to_num(x, nan=_UNUSED))


def setting_keys(x: Array) -> list[bytes]:
    """Return a key for each point, which is the same for trials of the same setting."""
    return [point.tobytes() for point in without_nan(x)]


def _default_labels(n_objectives: int) -> list[str]:
    if n_objectives == 1:
        return ["the value"]
    return [f"objective {objective}" for objective in range(n_objectives)]


def _is_empty_cell(value: Any) -> bool:
    """Tell whether a value is NaN or pandas' NA, without importing pandas."""
    return str(value) in ("nan", "<NA>") and not isinstance(value, str)
