"""A search: a name, and a list of stages that each improve on the result so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import StageRunner
from optuna_swarm.svm.tuning.training import Training

Step: TypeAlias = Callable[[StageRunner, TuningResult], TuningResult]


@dataclass(frozen=True)
class Search:
    """What an estimator means to do with its rows. Making one runs no trial."""

    training: Training
    name: str  # The first study's, and the start of the others' names.
    first: Callable[[], Criterion]  # That study's objective, by whose mark it is found again.
    steps: Sequence[Step]
    n_tuned: int
    trees: bool = False

    def run(self, runner: StageRunner) -> TuningResult:
        """Run or resume the studies."""
        runner.name, result = self.name, TuningResult()
        for step in self.steps:
            result = step(runner, result)
        return result
