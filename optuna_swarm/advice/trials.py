"""A study's finished trials, read once, as the samplers see them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study

from optuna_swarm.advice.noise import keys
from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.gp.surrogate import points
from optuna_swarm.samplers.history import History


class Trials:
    """Rows are those of ``complete``. Values are minimised, and ``signs`` turns them back."""

    def __init__(self, study: Study, *, finds_diverged: bool = True) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"study must be an optuna.Study, got {study!r:.200}.")
        history = History(study, {}, finds_diverged=finds_diverged)
        history.refresh(study)
        self.space, self.signs = history.space, np.array(history.signs)
        count = len(self.signs)
        default = [f"objective {i}" for i in range(count)] if count > 1 else ["the value"]
        self.labels = study.metric_names or default
        self.stored = {trial.number: trial for trial in history.finished}
        self.names = sorted({name for trial in history.finished for name in trial.params})

        observed = (history.observe(trial).at_its_place for trial in history.finished)
        self.finished = [seen for seen in observed if np.isfinite(seen.x).all()]
        self.rated = [seen for seen in self.finished if seen.usable or seen.pruned]
        self.complete = [seen for seen in self.rated if seen.usable]
        self.x = points(self.complete).reshape(len(self.complete), len(self.space.axes))
        self.values = np.reshape([seen.values for seen in self.complete], (-1, count))
        self.settings = keys(self.x)
        broken = {key for key, s in zip(self.settings, self.complete, strict=True) if s.violation}
        self.is_feasible = np.array([key not in broken for key in self.settings], dtype=bool)
        """Whether a trial's setting kept the constraints each time that it was run."""

    def params(self, row: int) -> dict[str, Any]:
        return dict(self.stored[self.complete[row].number].params)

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
