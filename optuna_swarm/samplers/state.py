"""What a sampler keeps in memory for one study."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from optuna_swarm.algorithms.base import Algorithm, Context, Cube, Proposal
from optuna_swarm.algorithms.feasible import EmptyRegionError
from optuna_swarm.algorithms.mixed import Mixed
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.history import History
from optuna_swarm.samplers.known import KnownConstraints
from optuna_swarm.samplers.priors import Params, Priors


class SamplerState:
    """An algorithm that has been told the finished trials. It can be rebuilt from the study."""

    def __init__(
        self,
        history: History,
        start: Callable[[Cube], Algorithm],
        priors: Priors,
        known: KnownConstraints | None,
    ) -> None:
        self.history = history
        self.priors = priors
        self.proposed: dict[int, Params] = {}
        """The parameters that were proposed for each unfinished trial."""
        self.has_warned = False
        self.is_guess_checked = False
        self._start = start
        self._known = known
        self._restart()

    def _restart(self) -> None:
        self._space = self.history.space
        self._revision = self.history.revision
        cube = replace(self._space.cube, objectives=len(self.history.signs))
        if self._known:
            cube = replace(cube, known_constraints=self._known.on_cube(self._space))
        self._algorithm = Mixed(self._start(cube), cube, self._space.snap)
        self._untried = self.priors.suggestions()
        self._wasted: list[int] = []
        self._told = 0

    def _catch_up(self) -> None:
        if self.history.revision != self._revision:
            self._restart()
        for trial in self.history.finished[self._told :]:
            observation = self.history.observe(trial)
            self._algorithm.tell(observation)
            if not observation.informative:
                bisect.insort(self._wasted, trial.number)
            self._untried = {
                key: params
                for key, params in self._untried.items()
                if not (observation.note.suggestion == key and trial.params)
                and not params.items() <= trial.params.items()
            }
            self.proposed.pop(trial.number, None)
            self._told += 1

    def propose(
        self, trial: FrozenTrial, rng: np.random.Generator, movable: Collection[str] | None
    ) -> Note:
        """Place a trial. A local search may move ``movable``, or take no step if that is None."""
        self._catch_up()
        given = internals.given_params(trial)
        for key, suggestion in () if given else self._suggestions(trial.number):
            with contextlib.suppress(EmptyRegionError):
                proposal = self._ask(trial.number, rng, suggestion, None)
                proposal.note.suggestion = key
                return self._keep(trial.number, proposal, suggestion)
            del self._untried[key]
        proposal = self._ask(trial.number, rng, given, None if given else movable)
        return self._keep(trial.number, proposal, {})

    def _suggestions(self, number: int) -> list[tuple[int, Params]]:
        """Return the guess and related settings that are left for trial ``number``.

        Workers that ask at the same moment take them in the order of their trials' numbers.
        """
        if not self._untried:
            return []
        running = self.history.running()
        newest = max((trial.number for trial in self.history.finished), default=-1)
        undecided = sum(newest < n < number and n not in running for n in self.history.unfinished)
        taken = {note.suggestion for note in running.values()}
        return [item for item in self._untried.items() if item[0] not in taken][undecided:]

    def _ask(
        self,
        number: int,
        rng: np.random.Generator,
        held: Mapping[str, Any],
        movable: Collection[str] | None,
    ) -> Proposal:
        space = self._space
        free = [name in (movable or ()) and name not in space.fixed for name in space.axes]
        context = Context(
            number,
            rng,
            self.history.running(),
            None if movable is None else np.array(free, dtype=bool),
            self.history.pending,
            fixed=space.locate({**held, **space.fixed}),
            guess=space.locate(self.priors.guess),
            wasted=self._wasted,
        )
        return self._algorithm.ask(context)

    def _keep(self, number: int, proposal: Proposal, suggestion: Params) -> Note:
        """Remember a proposal, with a suggestion's exact floats and its new parameters."""
        axes = self._space.axes
        params = self._space.decode(proposal.x)
        exact = {n: v for n, v in suggestion.items() if n not in axes or axes[n].holds(v)}
        is_allowed = not (exact and self._known) or self._known.allows(params | exact)
        self.proposed[number] = params | exact if is_allowed else params
        return proposal.note
