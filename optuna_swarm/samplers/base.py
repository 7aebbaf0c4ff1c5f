"""The one sampler that connects every algorithm to Optuna."""

from __future__ import annotations

import abc
import secrets
import threading
import warnings
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.base import Algorithm, Context, Cube, Mask, Proposal
from optuna_swarm.algorithms.notes import Claim, Note
from optuna_swarm.algorithms.swarms.mixed import Mixed
from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.checks import (
    ConstraintsFunc,
    check_constraints_func,
    check_integer,
    check_search_space,
)
from optuna_swarm.samplers.history import History
from optuna_swarm.samplers.positional import adapted
from optuna_swarm.samplers.reports.arguments import to_array
from optuna_swarm.samplers.space import Axis, Space


class _Fold:
    """An algorithm that has been told a study's finished trials. It can be thrown away."""

    def __init__(self, history: History, start: Callable[[Cube], Algorithm]) -> None:
        self.history = history
        self.proposed: dict[int, dict[str, Any]] = {}
        self.has_warned = False
        self._start = start
        self._restart()

    def _restart(self) -> None:
        self.space: Space = self.history.space
        cube = replace(self.space.cube, objectives=len(self.history.signs))
        self._algorithm = Mixed(adapted(self._start(cube)), cube, self.space.snap)
        self._told = 0

    def ask(self, number: int, rng: np.random.Generator, movable: Mask | None) -> Proposal:
        history = self.history
        if history.space is not self.space:
            self._restart()
        for trial in history.finished[self._told :]:
            self._algorithm.tell(history.observe(trial))
            self.proposed.pop(trial.number, None)
            self._told += 1
        return self._algorithm.ask(
            Context(number, rng, history.running(), movable, history.pending)
        )


class SwarmSampler(BaseSampler, abc.ABC):
    """Runs an algorithm of the unit cube on a study, which holds all of its state."""

    def __init__(
        self,
        seed: int | None,
        search_space: Mapping[str, BaseDistribution] | None,
        constraints_func: ConstraintsFunc | None = None,
    ) -> None:
        self._seed = secrets.randbits(64) if seed is None else check_integer("seed", seed, 0)
        self._declared = check_search_space(search_space)
        self._constraints_func = check_constraints_func(constraints_func)
        self._clear_cache()

    @abc.abstractmethod
    def _start(self, cube: Cube) -> Algorithm:
        """Return the algorithm, before it has seen any trial."""

    def _clear_cache(self) -> None:
        self._lock = threading.Lock()
        self._folds: weakref.WeakKeyDictionary[BaseStorage, dict[int, _Fold]]
        self._folds = weakref.WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_lock", "_folds")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_constraints_func": None} | state)
        self._clear_cache()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        with self._lock:
            space = self._refreshed(study, trial).history.space
        return {name: axis.distribution for name, axis in space.axes.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        rng = np.random.default_rng([self._seed, trial.number])
        with self._lock:
            fold = self._cached(study)
            if fold is None or trial.number not in fold.history.unfinished:
                fold = self._refreshed(study, trial)
            movable = None
            if not internals.is_partly_fixed(trial):
                movable = np.array([name in search_space for name in fold.history.space.axes], bool)
            for attempt in (movable, movable, None):  # the last claims nothing
                proposal = fold.ask(trial.number, rng, attempt)
                records.write_note(study, trial, proposal.note)
                claim = proposal.note.claim
                if not (claim and self._is_contested(study, trial, claim, fold)):
                    break
            params = fold.proposed[trial.number] = fold.space.decode(proposal.x)
        records.write_label(study, trial, proposal.note)
        return {name: value for name, value in params.items() if name in search_space}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Sample a parameter that is new, or whose range excludes the proposed value."""
        name_seed = zlib.crc32(param_name.encode())
        x = np.random.default_rng([self._seed, trial.number, 1, name_seed]).random()
        axis = Axis(param_distribution)
        with self._lock:
            fold = self._cached(study)
            proposed = fold.proposed.get(trial.number, {}) if fold else {}
        if param_name in proposed and not param_distribution.single():
            wanted = axis.encode(proposed[param_name])
            wall = min(max(wanted, 0.0), 1.0)
            x = wall - x * min(max(wanted - wall, -1.0), 1.0)  # bounce back from the wall
        return axis.decode(x)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if not records.has_note(trial):  # it was enqueued or retried whole
            records.write_label(study, trial, Note())
        if self._constraints_func and state in (TrialState.COMPLETE, TrialState.PRUNED):
            _store_constraints(study, trial, self._constraints_func)
        elif state == TrialState.COMPLETE:
            self._warn_of_lost_constraints(study, trial)

    def _warn_of_lost_constraints(self, study: Study, trial: FrozenTrial) -> None:
        with self._lock:
            fold = self._cached(study)
            is_constrained = fold is not None and fold.history.is_constrained
            if not (fold and is_constrained) or fold.has_warned or records.read_constraints(trial):
                return
            fold.has_warned = True
        warnings.warn(
            f"Trial {trial.number} has no constraints, but earlier trials of this study have. It "
            "counts as feasible, so the best trial may break them. Give the sampler the same "
            "constraints_func as before, or call trial.set_constraint in every trial.",
            stacklevel=2,
        )

    def _cached(self, study: Study) -> _Fold | None:
        storage, study_id = internals.identity(study)
        return self._folds.get(storage, {}).get(study_id)

    def _refreshed(self, study: Study, trial: FrozenTrial) -> _Fold:
        storage, study_id = internals.identity(study)
        folds = self._folds.setdefault(storage, {})
        # Out of the cache while it is read, so that an error leaves nothing half updated.
        fold = folds.pop(study_id, None)
        if fold is None or not fold.history.describes(study):
            fold = _Fold(History(study, self._declared), self._start)
        fold.history.refresh(study, trial.number)
        folds[study_id] = fold
        return fold

    def _is_contested(self, study: Study, trial: FrozenTrial, claim: Claim, fold: _Fold) -> bool:
        """Look for a rival after writing a claim. Both may yield; both never go ahead."""
        history = fold.history
        known = len(history.finished)
        history.refresh(study, trial.number)
        notes = history.running() | {
            t.number: records.read_note(t) for t in history.finished[known:]
        }
        ignored = (trial.number, *claim.replaces)
        return any(
            claim.conflicts_with(note.claim) for n, note in notes.items() if n not in ignored
        )


def _store_constraints(study: Study, trial: FrozenTrial, function: ConstraintsFunc) -> None:
    """Store what ``constraints_func`` returns, as Optuna's own samplers do."""
    stored = None
    try:
        values = to_array("What constraints_func returns", function(trial)).ravel()
        if np.isnan(values).any():
            raise ValueError("Constraint values cannot be NaN.")
        stored = tuple(values.tolist())
    finally:
        internals.set_system_attr(study, trial, records.CONSTRAINTS_KEY, stored)
