"""Reads the arguments that the reporting functions have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import BaseTrial, FrozenTrial, Trial, TrialState

from optuna_swarm.samplers import internals


@dataclass(frozen=True)
class Recipient:
    """The trial that a report is about."""

    trial: BaseTrial
    stored: tuple[Study, Trial | FrozenTrial] | None
    """Where the report goes. None if an objective is only being run again, outside any search."""

    @classmethod
    def find(cls, trial: BaseTrial | int, study: Study | None) -> Recipient:
        if isinstance(trial, Trial):
            return cls(trial, (trial.study, trial))
        if isinstance(trial, bool) or not isinstance(trial, BaseTrial | Integral):
            raise TypeError(f"trial must be a trial or a trial's number, got {trial!r}.")
        number = trial.number if isinstance(trial, BaseTrial) else int(trial)
        if study is None:
            is_running = isinstance(trial, FrozenTrial) and trial.state == TrialState.RUNNING
            if is_running or not isinstance(trial, BaseTrial):
                raise ValueError(f"Pass study= as well: trial {number} does not know its study.")
            return cls(trial, None)
        found = internals.read_trial(study, number) if number >= 0 else None
        if found is None:
            raise ValueError(f"The study has no trial {number}.")
        if found.state != TrialState.RUNNING:
            raise ValueError(
                f"Trial {number} is {found.state.name}, and only a running trial takes a report. "
                "Report before study.tell."
            )
        return cls(found, (study, found))

    def by_name(
        self, what: str, derivatives: Any, ndim: int, *, allow_complex: bool = False
    ) -> Mapping[str, Any]:
        """Return derivatives by parameter. An array has the floats along its last axis."""
        distributions = internals.distributions_of(self.trial)
        if not isinstance(derivatives, Mapping):
            if not hasattr(derivatives, "shape"):
                raise TypeError(
                    f"{what} must map parameter names to derivatives, or be an array, "
                    f"got {type(derivatives).__name__}."
                )
            if self.stored and not isinstance(self.trial, Trial):
                raise TypeError(
                    f"{what} must map parameter names to derivatives: a stored trial does not "
                    "keep the order of its parameters."
                )
            names = [n for n, d in distributions.items() if isinstance(d, FloatDistribution)]
            array = to_array(what, derivatives, masked=ndim > 1, allow_complex=allow_complex)
            if array.ndim != ndim or array.shape[-1] != len(names):
                raise ValueError(
                    f"{what} has shape {array.shape}, but needs {ndim} axes with one entry along "
                    f"the last for each float that the trial has suggested: {names}."
                )
            return dict(zip(names, np.moveaxis(array, -1, 0), strict=True))
        for name in derivatives:
            if name not in distributions:
                raise ValueError(
                    f"{what} names {name!r}, which this trial has not suggested. "
                    f"Its parameters are {sorted(distributions)}."
                )
            if isinstance(distributions[name], CategoricalDistribution):
                raise ValueError(f"{what} names {name!r}, which is categorical.")
        return derivatives


def to_array(
    what: str, numbers: Any, *, masked: bool = False, allow_complex: bool = False
) -> NDArray[Any]:
    """Convert numbers to double precision, also from JAX or torch, on any device.

    With ``masked``, masked entries are accepted and become NaN.
    """
    try:
        array = np.asarray(_plain(numbers))
        has_objects = array.dtype == object
        is_complex = any(map(np.iscomplexobj, array.flat if has_objects else [array]))
        if (is_complex and not allow_complex) or (np.ma.is_masked(numbers) and not masked):
            raise TypeError
        kind = complex if is_complex else float
        return np.vectorize(kind)(array) if has_objects else array.astype(kind)
    except (TypeError, ValueError):
        wanted = "a number or numbers" if allow_complex else "a number or real numbers"
        raise TypeError(f"{what} must be {wanted} in an array, got {numbers!r:.200}.") from None


def to_float(what: str, number: Any) -> float:
    array = to_array(what, number, allow_complex=True)
    if np.iscomplexobj(array):
        raise TypeError(f"{what} must be a real number, got {number!r:.200}.")
    if array.size != 1:
        raise TypeError(f"{what} must be a number, got {array.size} of them.")
    return float(array.item())


def _plain(numbers: Any) -> Any:
    if isinstance(numbers, list | tuple):
        return [_plain(part) for part in numbers]
    if np.ma.is_masked(numbers):
        return np.where(numbers.mask, np.nan, numbers.data)
    is_foreign = hasattr(numbers, "tolist") and not isinstance(numbers, np.ndarray)
    return numbers.tolist() if is_foreign else numbers
