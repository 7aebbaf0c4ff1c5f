"""The CPU time of one pruning decision as a study grows, beside ``MedianPruner``'s.

Every fifth trial is complete after 20 steps, and the others were pruned at the third. Each timed
decision is a new trial's first, so it includes reading the trial before. The pruners take turns,
so that a change in the machine's load meets both alike.
"""

from __future__ import annotations

import time

import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

from benchmarks.common import print_table
from optuna_swarm import SwarmPruner

SIZES = (300, 1_000, 10_000)
STEPS = 20
PRUNED_AT = 3
DECISIONS = 50


def grow(study: optuna.Study, size: int, rng: np.random.Generator) -> None:
    for number in range(len(study.get_trials(deepcopy=False)), size):
        level, is_complete = rng.random(), number % 5 == 0
        steps = range(1, 1 + (STEPS if is_complete else PRUNED_AT))
        curve = {step: level + 1 / step for step in steps}
        state = TrialState.COMPLETE if is_complete else TrialState.PRUNED
        study.add_trial(
            create_trial(state=state, value=curve[steps[-1]], intermediate_values=curve)
        )


def milliseconds(study: optuna.Study, pruners: list[optuna.pruners.BasePruner]) -> np.ndarray:
    """Return each pruner's median time for a decision."""
    times = np.zeros((DECISIONS, len(pruners)))
    for row in times:
        trial = study.ask()
        for step in range(1, 1 + PRUNED_AT):
            trial.report(0.5 + 1 / step, step)
        for i, pruner in enumerate(pruners):
            study.pruner = pruner
            start = time.process_time()
            trial.should_prune()
            row[i] = time.process_time() - start
        study.tell(trial, state=TrialState.PRUNED)
    return 1000 * np.median(times, axis=0)


def main() -> None:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    rng = np.random.default_rng(0)
    pruners = [SwarmPruner(), optuna.pruners.MedianPruner()]
    rows = []
    for size in SIZES:
        grow(study, size, rng)
        ours, median = milliseconds(study, pruners)
        rows.append([f"{size:,}", f"{ours:.2f}", f"{median:.2f}", f"{ours / median:.2f}"])
    print_table(["trials", "SwarmPruner, ms", "MedianPruner, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
