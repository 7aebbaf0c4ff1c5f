"""What a sampler keeps in memory for one study."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from optuna_swarm.algorithms.base import Algorithm, Array, Context, Cube, Proposal, Status
from optuna_swarm.algorithms.feasible import EmptyRegionError, FeasibleRegion
from optuna_swarm.algorithms.mixed import Mixed
from optuna_swarm.algorithms.notes import Note, Source
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.history import History
from optuna_swarm.samplers.known import KnownConstraints
from optuna_swarm.samplers.priors import Params, Priors
from optuna_swarm.samplers.space import storable
from optuna_swarm.samplers.visited import Visited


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
        self.last_begun = -math.inf
        """The number of the latest trial that this sampler has begun."""
        self.has_warned = False
        self.is_guess_checked = False
        self._start = start
        self._known = known
        self._params: dict[int, Params] = {}  # of the finished trials
        self._repeats: set[int] = set()  # the trials that are meant to repeat another
        self._restart()

    def _restart(self) -> None:
        self._space = self.history.space
        self._revision = self.history.revision
        cube = replace(self._space.cube, objectives=len(self.history.signs))
        if self._known:
            cube = replace(cube, known_constraints=self._known.on_cube(self._space))
        self._cube = cube
        self._algorithm = Mixed(self._start(cube), cube, self._space.snap)
        self._untried = self.priors.suggestions()
        self._visited = Visited(self._space)
        self._wasted: list[int] = []
        self._told = 0

    def _catch_up(self) -> None:
        if self.history.revision != self._revision:
            self._restart()
        for trial in self.history.finished[self._told :]:
            observation = self.history.observe(trial)
            self._algorithm.tell(observation)
            if self._space.dependent and observation.status is not Status.OUT_OF_RANGE:
                self._visited.add(trial)
            if not observation.informative:
                bisect.insort(self._wasted, trial.number)
            self._untried = {
                key: params
                for key, params in self._untried.items()
                if not (observation.note.suggestion == key and trial.params)
                and not params.items() <= storable(trial.params).items()
            }
            self._params[trial.number] = trial.params
            self.proposed.pop(trial.number, None)
            self._repeats.discard(trial.number)
            self._told += 1

    def propose(
        self, trial: FrozenTrial, rng: np.random.Generator, movable: Collection[str] | None
    ) -> Note:
        """Place a trial. A local search may move ``movable``, or take no step if that is None."""
        self._catch_up()
        given = internals.given_params(trial)
        untried = [] if given else self._suggestions(trial.number)
        key, suggestion = untried[0] if untried else (None, {})
        held = suggestion | self._space.fixed | given
        proposal = self._ask(trial.number, rng, held, None if given or suggestion else movable)
        proposal.note.suggestion = key
        exact = self._unchanged(proposal) | suggestion
        self.proposed[trial.number] = self._decode(proposal.x, exact, given)
        self._repeats.discard(trial.number)
        if proposal.note.source is Source.REPEAT:
            self._repeats.add(trial.number)
        return proposal.note

    def _unchanged(self, proposal: Proposal) -> Params:
        """Return the parameters that a trial keeps from its parent, to their last digit."""
        if (number := proposal.note.parent) is None:
            return {}
        params = self._params[number]
        is_kept = (self._space.encode(params) == proposal.x).tolist()
        return {name: params[name] for name in compress(self._space.axes, is_kept)}

    def unvisited(self, trial: FrozenTrial, name: str, values: Iterator[Any]) -> Any:
        """Return the first of ``values`` with which the trial need not repeat another."""
        space = self._space
        if not space.dependent or name not in space.axes or trial.number in self._repeats:
            return next(values)
        begun = self._space.fixed | internals.given_params(trial) | trial.params
        running = [t for n, t in self.history.unfinished.items() if t and n != trial.number]
        return self._visited.first_free(begun, name, values, running)

    def _suggestions(self, number: int) -> list[tuple[int, Params]]:
        """Return the guess and related settings that are left for trial ``number``.

        Workers that ask at the same moment take them in the order of their trials' numbers.
        """
        self._untried = {k: params for k, params in self._untried.items() if self._can_try(params)}
        if not self._untried:
            return []
        running = self.history.running()
        newest = max((trial.number for trial in self.history.finished), default=-1)
        undecided = sum(newest < n < number and n not in running for n in self.history.unfinished)
        taken = {note.suggestion for note in running.values()}
        return [item for item in self._untried.items() if item[0] not in taken][undecided:]

    def _can_try(self, suggestion: Params) -> bool:
        """Tell whether any allowed point has the suggested parameters."""
        try:
            FeasibleRegion(self._cube, self._space.locate(suggestion | self._space.fixed))
        except EmptyRegionError:
            return False
        return True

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
            fixed=space.locate(held),
            guess=space.locate(self.priors.guess),
            wasted=self._wasted,
        )
        return self._algorithm.ask(context)

    def _decode(self, x: Array, suggestion: Params, given: Params) -> Params:
        """Return a point's parameters, with a suggestion's exact floats and its new parameters."""
        axes = self._space.axes
        params = self._space.decode(x)
        exact = {n: v for n, v in suggestion.items() if n not in axes or axes[n].holds(v)}
        if self._known and given and not self._known.allows(params | given):
            raise ValueError(f"{params | given} breaks known_constraints: keep to search_space.")
        if self._known and exact and not self._known.allows(params | exact | self._space.fixed):
            return exact | params
        return params | exact
