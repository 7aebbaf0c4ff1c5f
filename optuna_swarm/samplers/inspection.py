"""Reads from a stored study what part each trial played in the search."""

from __future__ import annotations

from dataclasses import dataclass

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.samplers import records


@dataclass(frozen=True)
class Step:
    """The part that one trial played in the search."""

    trial: FrozenTrial
    phase: str
    """One of "particle", "ant", "probe", "line", "model", "repeat" and "external"."""
    particle: int | None
    iteration: int | None
    """The swarm's iteration, for a particle or an ant."""
    search: int | None
    """For a probe or a line step, the number of the trial at which its local search started."""
    diversity: float | None
    """The local diversity index when :class:`CLPSOBFGSSampler` moved this particle. For a model
    step, that of the last trials outside of local searches, as many as there are particles."""
    ended: str | None = None
    """On the first trial after a local search, how that ended: ``"converged"``, ``"flat"``,
    ``"known"``, ``"stalled"``, ``"rough"`` or ``"superseded"``."""


def search_trace(study: Study) -> list[Step]:
    """Return one :class:`Step` for each trial of a study, in order."""
    trials = study.get_trials(deepcopy=False)
    notes = [records.read_note(trial) for trial in trials]
    return [
        Step(
            trial=trial,
            phase=note.role,
            particle=note.particle,
            iteration=note.iteration,
            search=note.claim.plan.start if note.claim else None,
            diversity=note.diversity,
            ended=note.ended.outcome.value if note.ended else None,
        )
        for trial, note in zip(trials, notes, strict=True)
    ]
