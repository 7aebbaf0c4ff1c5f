"""A study's finished trials, read once, as the samplers see them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study

from optuna_swarm.advice.noise import Runs
from optuna_swarm.algorithms.base import Array, Status
from optuna_swarm.algorithms.gp.surrogate import points
from optuna_swarm.algorithms.noise import Noise
from optuna_swarm.samplers import internals, known
from optuna_swarm.samplers.history import History
from optuna_swarm.samplers.mixtures import Mixtures

Rows = NDArray[np.intp]


class Trials:
    """Rows are those of ``complete``, oldest first. Values are minimised: ``signs`` undoes that."""

    def __init__(self, study: Study, *, finds_diverged: bool = True) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"study must be an optuna.Study, got {study!r:.200}.")
        attrs = internals.study_system_attrs(study)
        self.mixtures = Mixtures.stored(attrs)
        history = History(study, {}, self.mixtures, finds_diverged=finds_diverged)
        history.refresh(study)
        self.space, self.signs = history.space, np.array(history.signs)
        self.has_known_constraints = bool(
            internals.read_study_record(attrs, known.KEY, known.FORMAT)
        )
        count = len(self.signs)
        default = [f"objective {i}" for i in range(count)] if count > 1 else ["the value"]
        self.labels = study.metric_names or default
        self.stored = {trial.number: trial for trial in history.finished}
        self.names = sorted({name for trial in history.finished for name in trial.params})

        self.observed = [history.observe(trial) for trial in history.finished]
        """As a search takes them: those outside today's ranges have no value."""
        measured = (trial.at_its_place for trial in self.observed)
        self.finished = [trial for trial in measured if np.isfinite(trial.x).all()]
        self.rated = [trial for trial in self.finished if trial.usable or trial.pruned]
        self.complete = [trial for trial in self.rated if trial.usable]
        self.numbers = np.array([trial.number for trial in self.complete], dtype=int)
        self.x = points(self.complete).reshape(len(self.complete), len(self.space.axes))
        self.values = np.reshape([trial.values for trial in self.complete], (-1, count))
        outside = [trial.number for trial in self.observed if trial.status is Status.OUT_OF_RANGE]
        self.is_in_range = ~np.isin(self.numbers, outside)

        first_rows: dict[bytes, int] = {}
        rows = [first_rows.setdefault(key, row) for row, key in enumerate(keys(self.x))]
        self.settings: Rows = np.array(rows, dtype=np.intp)
        """For each row, the first row with the same setting."""
        self.violations = np.array([trial.violation for trial in self.complete])
        self.is_feasible = ~np.isin(self.settings, self.settings[self.violations > 0])
        """Whether a trial's setting kept the constraints each time that it was run."""
        self.noise = Noise()
        for trial in self.rated:
            self.noise.tell(trial)

    def params(self, row: int) -> dict[str, Any]:
        return dict(self.stored[self.complete[row].number].params)

    def runs(self, values: Array, errors: Array | None = None) -> Runs:
        """Average a value of each row over the runs of its setting, weighted by any ``errors``."""

        def total(each: Array) -> Array:
            return np.asarray(np.bincount(self.settings, each)[self.settings])

        counts = total(np.ones(len(values)))
        weights, reported = np.ones(len(values)), None
        if errors is not None:
            least = np.full(len(errors), np.inf)
            np.minimum.at(least, self.settings, errors)
            least = least[self.settings]
            weights = np.divide(least, errors, out=weights, where=errors > 0) ** 2
            reported = least / np.sqrt(total(weights))
        return Runs(total(weights / total(weights) * values), counts, reported)

    def reported_errors(self, place: int) -> Array | None:
        """Return an objective's standard errors. Trials that gave none have the typical one."""
        told = [trial.errors[place] if trial.errors else np.nan for trial in self.complete]
        if not any(error > 0 for error in told):
            return None
        return np.asarray(np.nan_to_num(told, nan=self.noise.deviation(place) or 0.0))

    def one_or_all(self, numbers: Sequence[float] | Array) -> Any:
        """Return a number for each objective as users take it: a float, or a tuple of several."""
        return tuple(map(float, numbers)) if len(self.signs) > 1 else float(numbers[0])

    def encode(self, params: Mapping[str, Any]) -> Array:
        """Return the point of a user's setting. A frame's empty cells are parameters not in use."""
        if not isinstance(params, Mapping):
            raise TypeError(f"A setting must map parameters' names to values, got {params!r:.200}.")
        if unknown := [name for name in params if name not in self.names]:
            raise ValueError(f"The study has no parameter {unknown[0]!r}. It has {self.names}.")
        x = np.full(len(self.space.axes), np.nan)
        for i, (name, axis) in enumerate(self.space.axes.items()):
            if name not in params:
                continue
            value = None if _is_empty(params[name]) else params[name]
            if not np.isnan(axis.locate(value)):
                x[i] = axis.encode(value)
                if axis.covers(value) or x[i] in self.x[:, i]:
                    continue
            elif value is None:
                continue
            limits = getattr(axis.distribution, "choices", f"{axis.low:g} to {axis.high:g}")
            raise ValueError(f"{name!r} is {value!r}, but the study only knows {limits}.")
        return x


def _is_empty(value: Any) -> bool:
    return str(value) in ("nan", "<NA>") and not isinstance(value, str)


def keys(x: Array) -> list[bytes]:
    """Return a key for each point, which is the same for trials of the same setting."""
    return [row.tobytes() for row in np.nan_to_num(x, nan=-9.0)]
