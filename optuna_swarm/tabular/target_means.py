"""Many categories, as the mean target of each: target encoding.

A category's mean is shrunk toward that of all rows as by k more rows, where k is the variance
within categories over that between them (D. Micci-Barreca, "A preprocessing scheme for
high-cardinality categorical attributes", 2001). A training row gets means from rows that cannot
vouch for it. scikit-learn's ``TargetEncoder`` takes no weights, and its folds cannot
keep to the order of time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.dependence import Dependence, first_rows
from optuna_swarm.tabular.columns import Levels
from optuna_swarm.tabular.inputs import ColumnEncoder, check_stored_numbers, standardised
from optuna_swarm.tabular.schema import Features

# Of more classes than this, only the commonest get an input.
_MOST_OUTPUTS = 8
# A column must pass an F test at this level. Standardised, useless means would be loud noise.
_SIGNIFICANCE = 0.01
# Of rows that are real copies, at most this share differ in their target.
_MOST_DISAGREEING = 0.1
# A column with its own value for this share of the distinct rows tells them apart.
_FINE_SHARE = 0.8
# The shrinkage is a number of rows.
_LEAST_SHRINKAGE = 0.2


class Supervision(NamedTuple):
    """The training rows' targets, weights and dependence."""

    y: NDArray[Any]  # Floats for a measurement, and otherwise the classes' numbers.
    weights: Floats
    dependence: Dependence

    def allowing_for_chance(self, measured: Sequence[Floats]) -> Supervision:
        """Take equal rows for independent ones, if they are equal only as the table is coarse.

        New rows will then equal them too. Real copies agree in their targets, and replicates are
        told apart by one of the ``measured`` columns.
        """
        copies = self.dependence.copies
        first = first_rows(copies)
        n_differing = np.count_nonzero(self.y != self.y[first][copies])
        finest = max((pd.Series(column).nunique() for column in measured), default=0)
        if n_differing <= _MOST_DISAGREEING * (
            len(copies) - len(first)
        ) or finest > _FINE_SHARE * len(first):
            return self
        return self._replace(dependence=replace(self.dependence, copies=np.arange(len(copies))))

    @property
    def outputs(self) -> Floats:
        """The standardised target, or indicators of its commonest classes."""
        Y = self.y[:, None]
        if Y.dtype.kind != "f":
            sizes = np.bincount(self.y)
            commonest = np.argsort(-sizes, kind="stable")[:_MOST_OUTPUTS]
            Y = np.equal(Y, 1 if len(sizes) == 2 else commonest)
        Y = Y - np.average(Y, axis=0, weights=self.weights)
        spread = np.sqrt(np.average(Y**2, axis=0, weights=self.weights))
        return np.asarray(Y / np.where(spread, spread, 1.0))


class Means(NamedTuple):
    """One column's categories, and an input for each output. A new category has 0."""

    keys: list[str]
    values: Floats
    shrinkage: float
    scale: float


@dataclass(frozen=True)
class TargetMeans(ColumnEncoder):
    """The columns whose categories differ in their targets by more than chance."""

    key = "means"

    means: dict[str, Means]

    @classmethod
    def fit_transform(
        cls, features: Features, names: Sequence[str], target: Supervision, like: Self | None = None
    ) -> tuple[Self, Floats]:
        """Return the encoder and the cross-fitted inputs. ``like`` lends its columns and scales."""
        Y = target.outputs
        weights = target.weights / target.weights[target.weights > 0].mean()
        dependence = target.dependence
        units = dependence.copies if dependence.groups is None else dependence.groups
        means = {}
        inputs = [np.empty((len(Y), 0))]
        for name in like.means if like else names:
            codes, keys = pd.factorize(features[name])
            # A category's rows from one group, or that are copies, are evidence only once.
            pairs = pd.factorize(units * len(keys) + codes)[0]
            shares = weights / np.bincount(pairs)[pairs]
            earlier = like.means[name] if like else None
            shrinkage = earlier.shrinkage if earlier else _shrinkage(codes, Y, shares)
            if shrinkage is None:
                continue
            own = np.zeros_like(Y)
            for train, test in dependence.cross_fitting_folds():
                found = _means(codes[train], Y[train], weights[train], len(keys), shrinkage)
                own[test] = found[codes[test]]
            if scale := earlier.scale if earlier else float(np.sqrt(own.var(axis=0).sum())):
                whole = standardised(_means(codes, Y, weights, len(keys), shrinkage), 0, scale)
                means[name] = Means(list(keys), whole, shrinkage, scale)
                inputs.append(standardised(own, 0, scale))
        return cls(means), np.hstack(inputs)

    @property
    def inputs(self) -> list[tuple[str, str]]:
        widths = {name: each.values.shape[1] for name, each in self.means.items()}
        return [(name, f"{name} (mean target)") for name, n in widths.items() for _ in range(n)]

    def transform(self, features: Features) -> Floats:
        inputs = []
        for name, levels in self.levels.items():
            places = levels.places(features[name])
            inputs.append(np.where(places[:, None] < 0, 0.0, self.means[name].values[places]))
        return np.hstack(inputs)

    def uses(self) -> dict[str, str]:
        return {
            name: f"the mean target of each of its {len(each.keys):,} categories"
            for name, each in self.means.items()
        }

    def to_json(self) -> dict[str, Any]:
        means = {n: m._asdict() | {"values": m.values.tolist()} for n, m in self.means.items()}
        return {self.key: means}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        means = {name: Means(**state[cls.key][name]) for name in columns if name in state[cls.key]}
        for name, (keys, values, shrinkage, scale) in means.items():
            check_stored_numbers(values, [shrinkage, scale])
            table = np.array(values, dtype=float).reshape(len(keys), -1)
            means[name] = Means(list(map(str, keys)), table, shrinkage, scale)
        return cls(means)

    @cached_property
    def levels(self) -> dict[str, Levels]:
        return {name: Levels(each.keys) for name, each in self.means.items()}


def _means(codes: Indices, Y: Floats, weights: Floats, size: int, shrinkage: float) -> Floats:
    sums = np.column_stack([np.bincount(codes, weights * y, size) for y in Y.T])
    return sums / (np.bincount(codes, weights, size) + shrinkage)[:, None]


def _shrinkage(codes: Indices, Y: Floats, weights: Floats) -> float | None:
    """Return k by an analysis of variance, or None if its F test finds no difference."""
    sizes = np.bincount(codes, weights)
    n = sizes.sum()
    levels = np.count_nonzero(sizes)
    if not 1 < levels < n - 1:
        return None
    means = _means(codes, Y, weights, len(sizes), 1e-300)
    between = np.sum(sizes @ means**2) / (levels - 1)
    within = np.sum(weights @ (Y - means[codes]) ** 2) / (n - levels)
    if between <= within * stats.f.isf(_SIGNIFICANCE, levels - 1, n - levels):
        return None
    typical = (n - sizes @ sizes / n) / (levels - 1)
    return round(max(float(typical * within / (between - within)), _LEAST_SHRINKAGE), 6)
