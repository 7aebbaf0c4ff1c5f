"""The one sampler that connects every algorithm to Optuna."""

from __future__ import annotations

import abc
import secrets
import threading
import warnings
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.base import Algorithm, Cube
from optuna_swarm.algorithms.feasible import EmptyRegionError
from optuna_swarm.algorithms.gp.cost import near_middle
from optuna_swarm.algorithms.notes import Note, Source
from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.checks import (
    ConstraintsFunc,
    check_constraints_func,
    check_integer,
    check_search_space,
)
from optuna_swarm.samplers.history import History
from optuna_swarm.samplers.known import KnownConstraints, KnownConstraintsFunc, check_mark
from optuna_swarm.samplers.mixtures import Mixture, Mixtures
from optuna_swarm.samplers.priors import Priors, check_names, check_ranges
from optuna_swarm.samplers.reports.arguments import to_array
from optuna_swarm.samplers.space import Axis
from optuna_swarm.samplers.state import SamplerState


class SwarmSampler(BaseSampler, abc.ABC):
    """Runs an algorithm of the unit cube on a study, which holds all of its state."""

    def __init__(
        self,
        seed: int | None,
        search_space: Mapping[str, BaseDistribution] | None,
        constraints_func: ConstraintsFunc | None = None,
        known_constraints: KnownConstraintsFunc | None = None,
        guess: Mapping[str, Any] | None = None,
        related: Iterable[Study] = (),
        mixtures: Iterable[Mixture] = (),
    ) -> None:
        self._seed = secrets.randbits(64) if seed is None else check_integer("seed", seed, 0)
        self._declared = check_search_space(search_space)
        self._constraints_func = check_constraints_func(constraints_func)
        self._priors = Priors.given(guess, related)
        check_ranges(self._priors.guess, self._declared)
        self._cost_aware = False
        self._mixtures = Mixtures.given(mixtures, self._declared)
        self._known: KnownConstraints | None = None
        if known_constraints is not None:
            self._known = KnownConstraints(known_constraints, self._declared, self._mixtures)
        self._clear_cache()

    @abc.abstractmethod
    def _start(self, cube: Cube) -> Algorithm:
        """Return the algorithm, before it has seen any trial."""

    def _models_values(self) -> bool:
        """Tell whether the algorithm models values, and so needs diverged trials set apart."""
        return False

    def _clear_cache(self) -> None:
        self._lock = threading.RLock()  # reentrant, in case an interrupt leaves it held
        self._states: weakref.WeakKeyDictionary[BaseStorage, dict[int, SamplerState]]
        self._states = weakref.WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_lock", "_states")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._clear_cache()

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        """Refuse a trial that could break the study's mixtures or known constraints.

        The trial fails, unless it was enqueued and another sampler could run it: then it waits.
        """
        given = internals.given_params(trial)
        if_refused = TrialState.WAITING if given else TrialState.FAIL
        try:
            mixtures = self._read_limits(study, trial)
            if_refused = TrialState.FAIL
            self._check_given(trial.number, internals.fixed_params(study) | given, mixtures)
        except Exception:
            internals.set_state(study, trial, if_refused)
            raise

    def _read_limits(self, study: Study, trial: FrozenTrial) -> Mixtures:
        """Check the mark of known constraints, and return the mixtures that hold in the study.

        Both are read again only after another sampler's trial, which may have set them.
        """
        with self._lock:
            state = self._cached_state(study)
            if state and trial.number == state.last_begun + 1:
                mixtures = state.history.mixtures
            else:
                attrs = internals.study_system_attrs(study)
                check_mark(study, attrs, self._known)
                mixtures = self._mixtures.of_study(study, attrs, self._declared)
            if state:
                state.last_begun = trial.number
            if state and mixtures != state.history.mixtures:
                storage, study_id = internals.identity(study)
                del self._states[storage][study_id]
            return mixtures

    def _check_given(self, number: int, given: Mapping[str, Any], mixtures: Mixtures) -> None:
        try:
            mixtures.check(given)
            if self._known:
                self._known.check(given, mixtures)
        except EmptyRegionError as error:
            raise ValueError(f"Trial {number} was not run: {error}") from None

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        with self._borrow_state(study, trial, refresh=True) as state:
            axes = state.history.space.axes.items()
            return {n: a.distribution for n, a in axes if self._is_relative(n, state.history)}

    def _is_relative(self, name: str, history: History) -> bool:
        """Tell whether Optuna may take a proposed value without calling ``sample_independent``.

        Where ranges depend on parameters, only that call sees which values would be repeats. And
        Optuna would refuse choices that a storage has changed, as from tuples to lists.
        """
        space = history.space
        if name in history.mixtures.ranges:
            return True
        if name in self._declared and (self._known or not space.dependent):
            return True
        choices = getattr(space.axes[name].distribution, "choices", ())
        return not space.dependent and not any(isinstance(c, list | dict) for c in choices)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        rng = np.random.default_rng([self._seed, trial.number])
        with self._borrow_state(study, trial) as state:
            names = state.history.space.axes
            free = {
                n for n in names if n in search_space or not self._is_relative(n, state.history)
            }
            # After two contested claims on a local search's step, make another kind of move.
            for movable in (free, free, None):
                note = state.propose(trial, rng, movable)
                records.write_note(study, trial, note)
                if not _is_contested(study, trial, note, state.history):
                    break
            params = state.proposed[trial.number]
        records.write_label(study, trial, note)
        return {name: value for name, value in params.items() if name in search_space}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Sample a parameter that is new, not relative, or proposed outside its range."""
        self._refuse_other_range(study, param_name, param_distribution)
        rng = np.random.default_rng([self._seed, trial.number, 1, zlib.crc32(param_name.encode())])
        x = rng.random()
        axis = Axis(param_distribution)
        if self._cost_aware and trial.number == 0 and not axis.choices:
            x = float(near_middle(np.array(x)))
        with self._lock:
            state = self._cached_state(study)
            if state is None or param_distribution.single():
                return axis.decode(x)
            if not state.is_guess_checked:
                check_ranges(self._priors.guess, {param_name: param_distribution})
            proposed = state.proposed.get(trial.number, {})
            value = axis.decode(x)
            if param_name in proposed:
                value = axis.bounced(proposed[param_name], x)
            return state.unvisited(trial, param_name, axis.around(value, rng))

    def _refuse_other_range(self, study: Study, name: str, suggested: BaseDistribution) -> None:
        """A limited parameter is always proposed, unless its range is not the declared one."""
        with self._lock:
            state = self._cached_state(study)
        amounts = (state.history.mixtures if state else self._mixtures).ranges
        limited = {**self._declared, **amounts} if self._known else amounts
        if name in limited:
            raise ValueError(
                f"The objective suggests {name!r} from {suggested}, but search_space has "
                f"{limited[name]}. With {'mixtures' if name in amounts else 'known_constraints'} "
                "they must be the same."
            )

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if not records.has_note(trial):  # it was enqueued or retried whole
            records.write_label(study, trial, Note())
        if self._constraints_func and state in (TrialState.COMPLETE, TrialState.PRUNED):
            _store_constraints(study, trial, self._constraints_func)
        elif state == TrialState.COMPLETE:
            records.mirror_constraints(study, trial)
            self._warn_of_lost_constraints(study, trial)
        if self._priors.guess and state != TrialState.FAIL:
            self._check_guess(study, trial)

    def _check_guess(self, study: Study, trial: FrozenTrial) -> None:
        """Store the guess once trials have shown that it fits the objective."""
        with self._lock:
            if (state := self._cached_state(study)) is None or state.is_guess_checked:
                return
            guess = self._priors.guess
            trials = [*state.history.finished, trial]
            known = {name: d for each in trials for name, d in each.distributions.items()}
            known |= self._declared
            check_ranges(guess, known)
            ran = [each for each in trials if each.state != TrialState.FAIL]
            state.is_guess_checked = check_names(guess, known, ran)
            if state.is_guess_checked:
                state.priors.store(study)

    def _warn_of_lost_constraints(self, study: Study, trial: FrozenTrial) -> None:
        with self._lock:
            state = self._cached_state(study)
            if state is None or state.has_warned or not state.history.is_constrained:
                return
            if records.read_constraints(trial):
                return
            state.has_warned = True
        warnings.warn(
            f"Trial {trial.number} has no constraints, but earlier trials of this study have. It "
            "counts as feasible, so the best trial may break them. Give the sampler the same "
            "constraints_func as before, or call trial.set_constraint in every trial.",
            stacklevel=2,
        )

    def _cached_state(self, study: Study) -> SamplerState | None:
        storage, study_id = internals.identity(study)
        return self._states.get(storage, {}).get(study_id)

    @contextmanager
    def _borrow_state(
        self, study: Study, trial: FrozenTrial, *, refresh: bool = False
    ) -> Iterator[SamplerState]:
        """Take the study's state out of the cache while it is used, so an error discards it."""
        with self._lock:
            storage, study_id = internals.identity(study)
            states = self._states.setdefault(storage, {})
            state = states.pop(study_id, None)
            if state is None or refresh or trial.number not in state.history.unfinished:
                if state is None or not state.history.describes(study):
                    state = self._new_state(study, trial)
                else:
                    state.history.refresh(study, trial.number)
            yield state
            states[study_id] = state

    def _new_state(self, study: Study, trial: FrozenTrial) -> SamplerState:
        attrs = internals.study_system_attrs(study)
        mixtures = self._mixtures.of_study(study, attrs, self._declared)
        history = History(study, self._declared, mixtures, finds_diverged=self._models_values())
        history.refresh(study, trial.number)
        stored = Priors.stored(attrs)
        priors = self._priors.merged_with(stored, study)
        state = SamplerState(history, self._start, priors, self._known)
        state.is_guess_checked = (
            priors.guess == stored.guess or priors.guess.keys() <= self._declared.keys()
        )
        if not state.is_guess_checked:
            check_ranges(priors.guess, {n: a.distribution for n, a in history.space.axes.items()})
        checked = priors if state.is_guess_checked else replace(priors, guess=stored.guess)
        if checked != stored:
            checked.store(study)
        return state


def _is_contested(study: Study, trial: FrozenTrial, note: Note, history: History) -> bool:
    """Tell whether another trial has a conflicting claim, or has just become a repeat too.

    Each trial writes its note before it looks, so two rivals can never both go ahead.
    """
    if not (note.claim or note.source is Source.REPEAT):
        return False
    known = len(history.finished)
    repeats = [] if note.claim else _repeats(history.running())
    history.refresh(study, trial.number)
    notes = history.running() | {t.number: records.read_note(t) for t in history.finished[known:]}
    if (claim := note.claim) is None:
        return not set(_repeats(notes)) <= {trial.number, *repeats}
    ignored = (trial.number, *claim.replaces)
    return any(claim.conflicts_with(other.claim) for n, other in notes.items() if n not in ignored)


def _repeats(notes: Mapping[int, Note]) -> list[int]:
    return [number for number, note in notes.items() if note.source is Source.REPEAT]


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
