"""What the SVM objectives keep in a study: the parameters' names, and one user attribute.

Format 1 of the attribute ``"swarm_svm"`` is an object with:

- ``format``: 1
- ``objective``: the class's name
- ``data``, ``settings``: fingerprints
- ``features``, ``variances``: of the inputs, in studies with a width for each; a name may repeat,
  and long ones are shortened if the attribute would not fit a database

Studies must stay resumable, so neither the names nor what enters a fingerprint may change.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np
from optuna import Study
from optuna.exceptions import ExperimentalWarning

from optuna_swarm import labels
from optuna_swarm.data.arrays import Floats, Gamma
from optuna_swarm.data.errors import StudyMismatchError

KEY = "swarm_svm"
FORMAT = 1
# The most bytes of a study's attribute as JSON. MySQL holds 65,535.
MOST_BYTES = 60_000
LONGEST_NAME = 100

_DIFFERENCES = {
    "data": "other data",
    "objective": "another objective",
    "settings": "other settings (loss, widths, class weights, folds, scoring, scaling, seed)",
}


def width_names(n_features: int) -> list[str]:
    """Return the names of the per-feature parameters."""
    return [f"gamma_{k}" for k in range(n_features)]


def gamma_of(params: Mapping[str, Any], n_features: int) -> Gamma:
    """Return the width, or the array of widths, among a trial's parameters."""
    if "gamma" in params:
        gamma: Gamma = params["gamma"]
        return gamma
    names = width_names(n_features)
    if missing := [name for name in names if name not in params]:
        raise ValueError(f"params has neither 'gamma' nor {missing[0]!r}.")
    return np.array([params[name] for name in names], dtype=float)


def fingerprint(*parts: Any) -> str:
    """Return a digest of numeric arrays and JSON values that is the same on every machine."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(json.dumps(part.shape).encode())
            digest.update(np.ascontiguousarray(part + 0.0, dtype="<f8").data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:32]


def size_of(value: Any) -> int:
    """Return the bytes that a storage needs for an attribute."""
    return len(json.dumps(value))


@dataclass(frozen=True)
class Identity:
    """What gives a study's trials their values. Studies that differ in it cannot be compared."""

    objective: str
    data: str
    settings: str
    features: Sequence[str] | None = None
    variances: Sequence[float] | None = None

    def extended(self, *settings: Any) -> Identity:
        """Return the identity with further settings in its fingerprint."""
        return replace(self, settings=fingerprint(self.settings, *settings))

    @classmethod
    def of(cls, study: Study) -> Identity | None:
        """Read a study's mark, if an SVM objective has used it. Formats are upgraded here."""
        mark = study.user_attrs.get(KEY)
        if mark is None:
            return None
        if mark["format"] > FORMAT:
            raise ValueError(
                f"Study {study.study_name!r} holds SVM trials of format {mark['format']}, and this "
                f"release reads formats up to {FORMAT}. Upgrade optuna-swarm."
            )
        mark = labels.without_breaks(mark)
        return cls(**{field.name: mark.get(field.name) for field in fields(cls)})

    def claim(self, study: Study, metric: str) -> bool:
        """Mark a new study and name its value, and return whether it was new.

        A study with another mark is refused.
        """
        found = Identity.of(study)
        if found is None:
            study.set_user_attr(KEY, self._mark())
            if study.metric_names is None and len(study.directions) == 1:
                with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                    study.set_metric_names([metric])
            return True
        for key, what in _DIFFERENCES.items():
            if getattr(found, key) != getattr(self, key):
                raise StudyMismatchError(
                    f"Study {study.study_name!r} was made with {what}: its fingerprint differs, so "
                    "its trials do not apply here. An earlier release may have prepared the same "
                    "rows in another way. Use another study name or storage."
                )
        return False

    def _mark(self) -> dict[str, Any]:
        """Return the attribute, with the features' names shortened until it fits a database."""
        given = {key: value for key, value in vars(self).items() if value is not None}
        mark: dict[str, Any] = {"format": FORMAT} | labels.with_breaks(given)
        names = list(dict.fromkeys(self.features or ()))
        for length in (LONGEST_NAME, 40, 16, 6, 0):
            if size_of(mark) <= MOST_BYTES:
                break
            short = (
                labels.shortened(names, length) if length else [f"#{k}" for k in range(len(names))]
            )
            by_name = dict(zip(names, labels.with_breaks(short), strict=True))
            mark["features"] = [by_name[name] for name in self.features or ()]
        return mark


def relevances(names: Sequence[str], gamma: Gamma, variances: Floats) -> dict[str, float]:
    """Return each name's share of the mean squared distance inside the kernel.

    The indicators of a category all bear its column's name, and are summed.
    """
    weights = gamma * variances if variances.any() else np.ones(len(names))
    shares = dict.fromkeys(names, 0.0)
    for name, share in zip(names, (weights / weights.sum()).tolist(), strict=True):
        shares[name] += share
    return shares


def relevances_of(study: Study) -> dict[str, float] | None:
    """Return the features' relevances at the best trial of a per-feature study.

    A relevance is the feature's gamma times its variance, scaled so that all sum to 1.

    Parameters
    ----------
    study : optuna.Study
        Only the stored study is needed.

    Returns
    -------
    dict or None
        By feature name, in column order. None for other studies, and until a trial is complete.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm.svm import relevances_of
    >>> relevances_of(optuna.create_study()) is None
    True
    """
    found = Identity.of(study)
    if found is None or found.features is None:
        return None
    try:
        params = study.best_params
    except ValueError:  # No trial is complete.
        return None
    gamma = gamma_of(params, len(found.features))
    return relevances(found.features, gamma, np.array(found.variances))


Scoring: TypeAlias = str | Callable[..., float]

# A scorer's fingerprint follows this many levels of functions and objects inside it.
_DEPTH = 6


def scorer_name(scoring: Scoring) -> str:
    """Return a label for the scorer's values."""
    return scoring if isinstance(scoring, str) else "score"


def takes_weights(scorer: Callable[..., float]) -> bool:
    """Tell whether a scorer, or the metric that scikit-learn wrapped in it, has sample_weight."""
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def scorer_fingerprint(scoring: Scoring) -> str:
    """Return a digest that is the same in every process, and tells even two lambdas apart.

    It covers a function's code, defaults and closure, and an object's attributes. Lists, which a
    scorer may use to keep notes, and global variables are left out.
    """
    return fingerprint(_describe(scoring, _DEPTH))


def _describe(value: Any, depth: int) -> Any:
    """Return nested lists of text that describe a scorer, or a part of one."""
    if isinstance(value, str | bytes | int | float | np.generic | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return repr(value.tolist())
    parts: list[Any] = []
    if isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, dict):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, FunctionType) and not str(value.__module__).startswith("sklearn."):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *cells]
    elif callable(value) and not isinstance(value, FunctionType | type):
        parts = [getattr(value, "__dict__", None)]
    name = getattr(value, "__qualname__", type(value).__qualname__)
    return [name, *(_describe(part, depth - 1) for part in parts if depth)]
