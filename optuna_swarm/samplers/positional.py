"""Runs an algorithm that takes positional arguments, and dictionaries as notes."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from optuna_swarm.algorithms.base import Algorithm, Context, Observation, Proposal
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers import records


def adapted(algorithm: Any) -> Algorithm:
    """Turn ``ask(number, rng, running, movable)`` into ``ask(context)``."""
    takes_context = len(inspect.signature(algorithm.ask).parameters) == 1
    return algorithm if takes_context else _Positional(algorithm)


class _Positional:
    def __init__(self, algorithm: Any) -> None:
        self._algorithm = algorithm

    def tell(self, observation: Observation) -> None:
        self._algorithm.tell(replace(observation, note=_as_dict(observation.note)))

    def ask(self, context: Context) -> Proposal:
        running = {number: _as_dict(note) for number, note in context.running.items()}
        proposal = self._algorithm.ask(context.number, context.rng, running, context.movable)
        return Proposal(proposal.x, records.to_note(proposal.note), proposal.origin)


def _as_dict(note: Note) -> Any:
    return records.to_record(note)
