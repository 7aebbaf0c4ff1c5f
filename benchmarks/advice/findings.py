"""How often `advise` is right when it speaks, and what `StopWhenDone` saves, on the tuning tasks.

The studies are exact ones after 50 and 100 of their 200 trials, noisy ones after 80, and ones in
which a region fails or crashes strike anywhere. The tasks themselves tell what is true.
"""

from __future__ import annotations

import argparse
import collections
import math
from unittest import mock

import numpy as np
import optuna

from benchmarks.advice import studies
from benchmarks.advice.noise import NOISE, TRIALS
from benchmarks.common import Results, print_table
from benchmarks.samplers import hpo_tasks, situations
from optuna_swarm import Advice, CLPSOBFGSSampler, StopWhenDone, StudyModel, advise, recommend

OURS, CUTS = "clpso-bfgs", (50, 100)
SMALL_GAIN, SMALL_EFFECT, EDGE = 0.02, 0.1, 0.1  # of the regret scale, and of a range


def profile(task: str, model: StudyModel, name: str) -> np.ndarray:
    """Return the true values along a parameter, through the best setting that has it."""
    effect, trials = model.effect(name), model.trials.stored.values()
    spare = {k: v for t in sorted(trials, key=lambda t: -t.value) for k, v in t.params.items()}
    return np.array([studies.truth(task, spare | effect.params | {name: v}) for v in effect.values])


def is_right(advice: Advice, task: str, model: StudyModel, stored: dict, noise: float) -> bool:
    unit = np.ptp(studies.scale(task))
    if advice.kind == "no_effect":
        return np.ptp(profile(task, model, advice.parameter)) < SMALL_EFFECT * unit
    if advice.kind == "edge":
        values = profile(task, model, advice.parameter)[:: -1 if "upper" in advice.text else 1]
        return values.argmin() < EDGE * len(values)
    if advice.kind == "noise":
        leaders = sorted(stored["trials"], key=lambda pair: pair[1])[:3]
        return np.ptp([studies.truth(task, params) for params, _ in leaders]) < noise * unit
    longer = studies.tuning(OURS, task, stored["seed"], noise, studies.LONG)
    now, later = (
        studies.truth(task, recommend(s).params) for s in (model, studies.restore(longer))
    )
    return now - later < SMALL_GAIN * unit


def judge(task: str, seed: int) -> list[tuple[str, bool]]:
    found = []
    for noise, cut in [*((0.0, cut) for cut in CUTS), (NOISE, TRIALS)]:
        stored = studies.tuning(OURS, task, seed, noise, cut if noise else studies.LONG)
        model = StudyModel(studies.restore(stored, cut))
        verdicts = (
            (a, is_right(a, task, model, stored | {"seed": seed}, noise)) for a in advise(model)
        )
        found += [(advice.kind, bool(verdict)) for advice, verdict in verdicts]
    for strikes in (situations.in_region, situations.at_random(0.3)):
        rng = np.random.default_rng(seed)

        def objective(trial: optuna.Trial, strikes=strikes, rng=rng) -> float:
            value = hpo_tasks.objective(task)(trial)
            return math.nan if strikes(task, trial, rng) else value

        study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=hpo_tasks.seed(task, seed)))
        study.optimize(objective, n_trials=CUTS[0])
        guilty = situations.main_parameters(task) if strikes is situations.in_region else ()
        found += [(a.kind, a.parameter in guilty) for a in advise(study) if a.kind == "failures"]
    return found


def stop(task: str, seed: int) -> tuple[int, float]:
    """Return the trials after which the callback stops a stored search, and the regret lost."""
    whole = studies.restore(studies.tuning(OURS, task, seed, 0.0, studies.LONG))
    study, callback = optuna.create_study(), StopWhenDone()
    with mock.patch.object(study, "stop") as stopped:
        for trial in whole.trials:
            study.add_trial(trial)
            callback(study, trial)
            if stopped.called:
                break
    return len(study.trials), (study.best_value - whole.best_value) / np.ptp(studies.scale(task))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    args = parser.parse_args()
    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    jobs = [(task, seed) for seed in range(args.seeds) for task in tasks]
    verdicts, results = collections.defaultdict(list), Results("findings")
    for kind, verdict in (pair for job in jobs for pair in results.get(judge, *job)):
        verdicts[kind].append(verdict)
    verdicts["all"] = [verdict for each in verdicts.values() for verdict in each]
    rows = ([kind, len(each), f"{np.mean(each):.0%}"] for kind, each in verdicts.items())
    print_table(["advice", "times given", "right"], rows)
    results = Results("stopping")
    trials, lost = np.mean([results.get(stop, *job) for job in jobs], axis=0)
    print(f"StopWhenDone saves {1 - trials / studies.LONG:.0%} and loses {lost:.3f} in regret.")


if __name__ == "__main__":
    main()
