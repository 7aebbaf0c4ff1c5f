"""Which rows depend on each other, and splits in which none vouches for another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from optuna_swarm.data.arrays import Floats, Indices, Mask, Split, unmasked
from optuna_swarm.data.errors import OptionError

# With so few possible rows, new rows will equal training rows too, and the distinct ones are too
# few to validate on: a function of three yes/no columns could not be learnt.
_MOST_COMBINATIONS = 64
_MOST_LEVELS = 10
# In time order, this share of the earliest rows only trains.
_FIRST_TESTED = 0.4
# This share of the rows is left out before a test period, since their labels may overlap with it.
_GAP = 0.01
# Where rows in time are left out in closed form, or cross-fitted, they form this many periods.
_TIME_BLOCKS = 20
# The number of folds on which mean targets are cross-fitted.
_CROSS_FITS = 10


def _by_first_row(ids: Indices) -> Indices:
    """Number the distinct values 0, 1, ... as they first appear."""
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def row_ids(X: NDArray[Any]) -> Indices:
    """Number the distinct rows 0, 1, ... as they first appear."""
    if any(len(np.unique(column)) == len(X) for column in X.T[:3]):
        return np.arange(len(X))
    table = np.ascontiguousarray(X + 0.0, dtype=float)  # Adding zero turns -0.0 into 0.0.
    return _by_first_row(table.view(f"V{8 * X.shape[1]}").ravel())


def first_rows(ids: Indices) -> Indices:
    """Return where each number first appears."""
    return np.unique(ids, return_index=True)[1]


def _allows_few_rows(distinct: Floats) -> bool:
    """Tell whether the columns allow only a few dozen rows. A category's indicators are one."""
    combinations = 1
    # The levels of the last run of columns that each add one level, as a category's indicators do.
    run = np.zeros(len(distinct), dtype=np.intp)
    for column in distinct.T:
        levels, joint = row_ids(column[:, None]), row_ids(np.column_stack([run, column]))
        if joint.max() > run.max() + 1:
            combinations, joint = combinations * (int(run.max()) + 1), levels
        run = joint
        if levels.max() >= _MOST_LEVELS or combinations * (run.max() + 1) > _MOST_COMBINATIONS:
            return False
    return True


def copy_ids(X: Floats) -> Indices:
    """Give equal rows one number, unless the table is so coarse that rows are equal by chance."""
    ids = row_ids(X)
    if ids.max() < min(_MOST_COMBINATIONS, len(X) - 1) and _allows_few_rows(X[first_rows(ids)]):
        return np.arange(len(X))
    return ids


def is_missing(values: NDArray[Any]) -> Mask:
    """Mark None, NaN, NaT and pandas' NA, which cannot be compared even with itself."""
    if values.dtype != object:
        return np.asarray(values != values)
    gaps = ("None", "nan", "NaT", "<NA>")
    return np.array([not isinstance(v, str) and str(v) in gaps for v in values], dtype=bool)


def _one_for_each_row(name: str, given: ArrayLike, n_rows: int) -> NDArray[Any]:
    values = np.asarray(unmasked(given))
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one entry for each of the {n_rows:,} rows; got shape {values.shape}."
        )
    values = values.ravel()
    if (missing := is_missing(values)).any():
        raise ValueError(f"{name} has no value for the row at position {missing.argmax()}.")
    return values


def _group_ids(groups: ArrayLike, n_rows: int) -> Indices:
    seen: dict[Any, int] = {}
    values = _one_for_each_row("groups", groups, n_rows).tolist()
    return np.array([seen.setdefault(value, len(seen)) for value in values])


def _unless_copies(groups: Indices | None, copies: Indices) -> Indices | None:
    """Return None for groups that each hold one distinct row: the copies say as much."""
    if groups is None or (copies == copies[first_rows(groups)][groups]).all():
        return None
    return groups


def _time_steps(times: ArrayLike, n_rows: int) -> Indices:
    values = _one_for_each_row("times", times, n_rows)
    try:
        if isinstance(values[0], str):  # In the order of text, 10/1/2020 precedes 9/1/2020.
            values = values.astype("datetime64[us]")
        return np.unique(values, return_inverse=True)[1]
    except (TypeError, ValueError) as error:
        raise ValueError(f"times must be numbers, dates or text as 2020-12-31: {error}") from None


@dataclass(frozen=True, eq=False)
class Dependence:
    """For each row: its set of equal rows, and its group and its step in time if there are any."""

    copies: Indices
    groups: Indices | None = None
    steps: Indices | None = None

    @classmethod
    def of(
        cls, X: Floats, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> Dependence:
        """Find the equal rows of X, and check the groups and the times."""
        ids = None if groups is None else _group_ids(groups, len(X))
        steps = None if times is None else _time_steps(times, len(X))
        copies = copy_ids(X)
        return cls(copies, _unless_copies(ids, copies), steps)

    def take(self, rows: Indices) -> Dependence:
        """Return the dependence among some of the rows."""
        copies = _by_first_row(self.copies[rows])
        groups = None if self.groups is None else _by_first_row(self.groups[rows])
        steps = None if self.steps is None else self.steps[rows]
        return Dependence(copies, _unless_copies(groups, copies), steps)

    @property
    def has_copies(self) -> bool:
        return bool(self.copies.max() < len(self.copies) - 1)

    @property
    def has_groups(self) -> bool:
        return self.groups is not None

    @property
    def is_ordered(self) -> bool:
        return self.steps is not None

    @property
    def has_groups_or_times(self) -> bool:
        return self.has_groups or self.is_ordered

    @property
    def is_plain(self) -> bool:
        """Whether all rows are independent."""
        return not (self.has_copies or self.has_groups_or_times)

    @cached_property
    def units(self) -> Indices:
        """A number for each row. Rows with the same number are left out together.

        Groups that share equal rows become one unit, unless that chains much of the table.
        """
        if self.groups is not None:
            ids = self.groups
        elif self.steps is not None:
            ids = _by_first_row((self._progress * _TIME_BLOCKS).astype(np.intp))
        else:
            return self.copies
        links = coo_array((np.ones(len(ids)), (ids, ids[first_rows(self.copies)][self.copies])))
        links.resize(ids.max() + 1, ids.max() + 1)
        joined = _by_first_row(connected_components(links, directed=False)[1][ids])
        is_chain = np.bincount(joined).max() > max(np.bincount(ids).max(), len(ids) / 10)
        return ids if is_chain else joined

    def effective_rows(self, Y: Floats) -> float:
        """Return how many independent rows tell as much about the targets Y, by Kish's formula."""
        n, sizes = len(Y), np.bincount(self.units)
        Y = Y.reshape(n, -1) - Y.reshape(n, -1).mean(axis=0)
        own, pairs = np.sum(Y**2), sizes @ (sizes - 1)
        if not (own and pairs):
            return float(n)
        together = sum(np.sum(np.bincount(self.units, column) ** 2) for column in Y.T)
        correlation = np.clip((together - own) / pairs / (own / n), 0.0, 1.0)
        return float(n / (1 + pairs / n * correlation))

    def folds(self, n_folds: int, strata: Indices | None = None, seed: int = 0) -> list[Split]:
        """Return at most so many splits. With times, each tests on a period after its training."""
        rng = np.random.default_rng(seed)
        if self.is_ordered:
            edges = np.linspace(_FIRST_TESTED, 1, n_folds + 1)
            splits = [self._forward(start, end, rng) for start, end in pairwise(edges)]
        else:
            fold = np.argsort(self._shuffled(strata, rng)[0])[self.units] % n_folds
            splits = [self._against(fold == k) for k in range(n_folds)]
        return self._usable(splits)

    def cross_fitting_folds(self) -> Iterator[tuple[Mask, Mask]]:
        """Yield training and test rows. Each row is tested once, and with times on its past."""
        rng = np.random.default_rng(self.units.size)  # With 0, it could undo the user's shuffle.
        if not self.is_ordered:
            fold = rng.permutation(self.units.max() + 1)[self.units] % _CROSS_FITS
            yield from ((fold != k, fold == k) for k in range(_CROSS_FITS))
            return
        period, ids = (self._progress * _TIME_BLOCKS).astype(np.intp), self.groups
        fold = 0 * period if ids is None else rng.permutation(ids.max() + 1)[ids] % _CROSS_FITS
        for now, k in product(np.unique(period), np.unique(fold)):
            yield (period < now) & ((fold != k) | (ids is None)), (period == now) & (fold == k)

    def hold_out(self, share: float, strata: Indices | None = None, seed: int = 0) -> Split:
        """Return training rows, and about that share of test rows: the latest, if there are times.

        A stratum keeps at least one unit for training.
        """
        rng = np.random.default_rng(seed)
        if self.is_ordered:
            return self._usable([self._forward(1 - share, 1.0, rng)])[0]
        order, stratum = self._shuffled(strata, rng)
        sizes, held = np.bincount(self.units), np.zeros(len(order), dtype=bool)
        for own in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
            middles = np.cumsum(sizes[own]) - sizes[own] / 2
            held[own[:-1][middles[:-1] <= share * sizes[own].sum()]] = True
        if not held.any():  # The units are few and large.
            held[sizes.argmin()] = True
        return self._usable([self._against(held[self.units])])[0]

    def leak(self, split: Split) -> str | None:
        """Say how someone else's split ignores the groups or the times, if it does."""
        train, test = split
        if self.groups is not None and np.isin(self.groups[test], self.groups[train]).any():
            return "trains and tests on rows of one group"
        if self.steps is not None and self.steps[train].max() > self.steps[test].min():
            return "trains on rows later than some that it tests on"
        return None

    @cached_property
    def _progress(self) -> Floats:
        """The share of the rows that precede each row in time."""
        assert self.steps is not None
        return np.searchsorted(np.sort(self.steps), self.steps) / len(self.steps)

    def _shuffled(self, strata: Indices | None, rng: np.random.Generator) -> Split:
        """Return the units by stratum and then at random, and each one's stratum: its rarest."""
        stratum = np.zeros(self.units.max() + 1, dtype=np.intp)
        if strata is not None:
            rarity = np.argsort(np.argsort(-np.bincount(strata), kind="stable"))
            np.maximum.at(stratum, self.units, rarity[strata])
        order = rng.permutation(len(stratum))
        return order[np.argsort(stratum[order], kind="stable")], stratum

    def _forward(self, start: float, end: float, rng: np.random.Generator) -> Split:
        """Return the split that tests a period, given as shares of the rows, after its past."""
        start = min(start, self._progress.max())
        tested = (self._progress >= start) & (self._progress < end)
        if not tested.any():
            return np.arange(0), np.arange(0)
        early = self._progress < self._progress[tested].min() - _GAP
        if self.groups is not None:
            # A tested group cannot train. Test only as many as leave two thirds of the early rows.
            order = rng.permutation(np.unique(self.groups[tested]))
            lost = np.bincount(self.groups, early)[order]
            fits = (np.cumsum(lost) <= max(early.sum() / 3, lost[0])) | (lost == 0)
            is_tested = np.isin(self.groups, order[fits])
            tested, early = tested & is_tested, early & ~is_tested
        return self._against(tested, early)

    def _against(self, tested: Mask, allowed: Any = True) -> Split:
        """Return the allowed rows that equal no tested row, and the tested ones."""
        is_given_away = np.isin(self.copies, self.copies[tested])
        return np.flatnonzero(allowed & ~is_given_away), np.flatnonzero(tested)

    def _usable(self, splits: list[Split]) -> list[Split]:
        """Return the splits that have training and test rows, or raise if there is none."""
        if usable := [(train, test) for train, test in splits if len(train) and len(test)]:
            return usable
        raise self.too_few_units()

    def too_few_units(self) -> OptionError:
        """Return the error for rows of which none can be left out."""
        if self.is_ordered and self.has_groups:
            option, needed = "times", "several times, and several groups"
        elif self.is_ordered:
            option, needed = "times", "several times"
        elif self.has_groups:
            option, needed = "groups", "several groups"
        else:
            option, needed = "X", "several distinct rows"
        return OptionError(option, None, f"leaves no rows to validate on: there must be {needed}.")
