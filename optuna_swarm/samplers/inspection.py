"""Reads from a stored study what part each trial played in the search."""

from __future__ import annotations

from dataclasses import dataclass

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.samplers import records


@dataclass(frozen=True)
class Step:
    """The part that one trial played in the search, as :func:`search_trace` returns it.

    Attributes
    ----------
    trial : optuna.trial.FrozenTrial
        The trial.
    phase : {"particle", "ant", "probe", "line", "model", "repeat", "external"}
        What kind of trial it is.
    particle : int or None
        The particle or ant that moved.
    iteration : int or None
        The swarm's iteration, for a particle or an ant.
    search : int or None
        For a probe or a line step, the number of the trial at which its local search started.
    diversity : float or None
        The local diversity index when ``CLPSOBFGSSampler`` moved this particle. For a model
        step, that of the last trials outside of local searches, as many as there are particles.
    ended : str or None
        On the first trial after a local search, how that ended: ``"converged"``, ``"flat"``,
        ``"known"``, ``"stalled"``, ``"rough"`` or ``"superseded"``.
    """

    trial: FrozenTrial
    phase: str
    particle: int | None
    iteration: int | None
    search: int | None
    diversity: float | None
    ended: str | None = None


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
