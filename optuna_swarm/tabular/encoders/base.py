"""The interface of an encoder, and what the encoders share."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from optuna_swarm.data.arrays import Floats
from optuna_swarm.tabular.messages import Notice

Rows: TypeAlias = Any
"""A frame from `Schema.features`, or the dict of lists from `Schema.record`."""

_DIGITS = 9  # Inputs are rounded, so that all machines agree on a study's fingerprint.


class ColumnEncoder(abc.ABC):
    """Turns all columns of one kind into inputs of a model. A subclass has its own ``fit``."""

    key: ClassVar[str]  # Of its entry in a model file.

    @property
    @abc.abstractmethod
    def inputs(self) -> list[tuple[str, str]]:
        """For each input, its column and its own name."""

    @abc.abstractmethod
    def transform(self, rows: Rows, n_rows: int) -> Floats:
        """Return the inputs."""

    @abc.abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return its entries of a model file."""

    @classmethod
    @abc.abstractmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        """Rebuild it in the order of ``columns``: that of a JSON object's keys means nothing."""

    def uses(self) -> dict[str, str]:
        """Say in a few words what is made of each column."""
        return {}

    def remarks(self, rows: Rows, index: Any, unit: str, *, are_new: bool) -> list[Notice]:
        """Say what is unusual in these rows."""
        return []


def matrix(rows: Rows, names: Sequence[str], n_rows: int) -> Floats:
    """Return some columns of numbers, as a new array."""
    return np.array([rows[name] for name in names], dtype=float).reshape(len(names), n_rows).T


def standardised(values: Floats, mean: Any, scale: Any) -> Floats:
    result: Floats = ((values - mean) / scale).round(_DIGITS)
    return result + 0.0  # no negative zero


def check_numbers(values: Any, scales: Any) -> None:
    """Refuse a model file's numbers that would turn inputs into NaN."""
    if not all(np.isfinite(part).all() for part in (values, scales)) or np.any(
        np.less_equal(scales, 0)
    ):
        raise ValueError("its means and scales are not all usable numbers")
