"""Names and fingerprints for scorers, which may be any callable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from optuna_swarm.svm.objectives.identity import fingerprint

Scoring: TypeAlias = str | Callable[..., float]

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
