"""A study at one moment, so that all of its figures show the same trials and the same result."""

from __future__ import annotations

from functools import cached_property

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.optima import LocalOptimum, local_optima
from optuna_swarm.advice.result import Recommendation, find_result


class Snapshot:
    """A study's finished trials, their model and their result. Each is computed at most once."""

    def __init__(self, study: Study) -> None:
        self.study = study

    @classmethod
    def of(cls, study: Study | Snapshot) -> Snapshot:
        """Return a snapshot of a study, unless it is a snapshot already."""
        return study if isinstance(study, Snapshot) else cls(study)

    @cached_property
    def model(self) -> StudyModel:
        return StudyModel(self.study)

    @cached_property
    def finished(self) -> dict[int, FrozenTrial]:
        """The trials that the model has read, by number and in order."""
        return dict(sorted(self.model.trials.stored.items()))

    @cached_property
    def result(self) -> Recommendation | None:
        """The best setting, feasible or not, or None if no trial is complete."""
        return find_result(self.model)

    @property
    def best_trial(self) -> FrozenTrial | None:
        """The result's trial, which is feasible only if the result is."""
        number = self.result.number if self.result else None
        return None if number is None else self.finished[number]

    @cached_property
    def optima(self) -> list[LocalOptimum]:
        """The local optima, of which a study with several objectives has none."""
        return local_optima(self.model) if len(self.study.directions) == 1 else []

    @property
    def best_optimum(self) -> LocalOptimum | None:
        """The optimum at the result's setting. It has the standard errors of a fit."""
        return self.optima[0] if self.optima else None
