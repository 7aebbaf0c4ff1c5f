"""How often `advise` is right when it speaks, and what `StopWhenDone` saves, on the tuning tasks.

The studies are exact and noisy ones, asked at several points of their 200 trials, and ones in which
a region fails, crashes strike anywhere, the values drift or a parameter is idle. The tasks
themselves tell what is true.
"""

from __future__ import annotations

import argparse
import collections
import math
from unittest import mock

import numpy as np
import optuna

from benchmarks.advice import studies
from benchmarks.advice.studies import OURS
from benchmarks.common import print_table
from benchmarks.samplers import hpo_tasks, situations
from optuna_swarm import Advice, CLPSOBFGSSampler, StopWhenDone, StudyModel, advise, recommend

# By noise, the trials after which a study is asked. All sizes are shares of the regret scale.
CUTS = {0.0: (50, 100, 150), 0.15: (80, 150)}
SMALL_GAIN, SMALL_EFFECT = 0.02, 0.1
MILD_NOISE, DRIFT = 0.01, 0.5
EDGE = 0.1  # of a range
FAILING_TRIALS, SHORT = 50, 80


def profile(task: str, model: StudyModel, name: str) -> np.ndarray:
    """Return the true values along a parameter, through the best setting that has it."""
    effect, trials = model.effect(name), model.trials.stored.values()
    spare = {k: v for t in sorted(trials, key=lambda t: -t.value) for k, v in t.params.items()}
    return np.array([studies.truth(task, spare | effect.params | {name: v}) for v in effect.values])


def is_right(advice: Advice, task: str, model: StudyModel, noise: float, later: dict) -> bool:
    """Judge advice on a steady study, which would recommend ``later`` after all its trials."""
    unit = np.ptp(studies.scale(task))
    if advice.kind == "no_effect":
        return np.ptp(profile(task, model, advice.parameter)) < SMALL_EFFECT * unit
    if advice.kind == "edge":
        values = profile(task, model, advice.parameter)[:: -1 if "upper" in advice.text else 1]
        return values.argmin() < EDGE * len(values)
    if advice.kind == "noise":
        by_score = sorted(model.trials.stored.values(), key=lambda trial: trial.value)
        leaders = list(dict.fromkeys(tuple(trial.params.items()) for trial in by_score))[:3]
        return np.ptp([studies.truth(task, dict(params)) for params in leaders]) < noise * unit
    if advice.kind == "done":
        gain = studies.truth(task, recommend(model).params) - studies.truth(task, later)
        return gain < SMALL_GAIN * unit
    return advice.kind == "repeat"  # these studies neither drift nor have a region that fails


def steady(task: str, seed: int, noise: float) -> list[tuple[str, bool]]:
    stored, found = studies.tuning(OURS, task, seed, noise, studies.LONG), []
    later = recommend(studies.restore(stored)).params
    for cut in CUTS[noise]:
        model = StudyModel(studies.restore(stored, cut))
        found += [(a.kind, bool(is_right(a, task, model, noise, later))) for a in advise(model)]
    return found


def search(task: str, seed: int, objective, trials: int) -> list[Advice]:
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=hpo_tasks.seed(task, seed)))
    study.optimize(objective, n_trials=trials)
    return advise(study)


def failing(task: str, seed: int) -> list[tuple[str, bool]]:
    found = []
    for strikes in (situations.in_region, situations.at_random(0.3)):
        rng = np.random.default_rng(seed)

        def objective(trial: optuna.Trial, strikes=strikes, rng=rng) -> float:
            value = hpo_tasks.objective(task)(trial)
            return math.nan if strikes(task, trial, rng) else value

        guilty = situations.main_parameters(task) if strikes is situations.in_region else ()
        said = search(task, seed, objective, FAILING_TRIALS)
        found += [(a.kind, a.parameter in guilty) for a in said if a.kind == "failures"]
    return found


def finds(task: str, seed: int, kind: str) -> bool:
    """Tell whether a drift, or an idle parameter, is named under mild noise."""
    rng, unit = np.random.default_rng(seed), np.ptp(studies.scale(task))

    def objective(trial: optuna.Trial) -> float:
        value = hpo_tasks.objective(task)(trial) + rng.normal(0, MILD_NOISE * unit)
        if kind == "drift":
            return value + DRIFT * unit * trial.number / SHORT
        trial.suggest_float("idle", 0, 1)
        return value

    said = search(task, seed, objective, SHORT)
    return any(advice.kind == kind and advice.parameter in (None, "idle") for advice in said)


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
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--stop-seeds", type=int, default=4, help="for StopWhenDone")
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    args = parser.parse_args()
    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    jobs = [(task, seed) for seed in range(args.seeds) for task in tasks]

    named = {
        kind: [studies.results("findings-named").get(finds, *job, kind) for job in jobs]
        for kind in ("drift", "no_effect")
    }
    verdicts = collections.defaultdict(list, drift=[True] * sum(named["drift"]))
    for job in jobs:
        found = [studies.results("findings-steady").get(steady, *job, noise) for noise in CUTS]
        for each in (*found, studies.results("findings-failing").get(failing, *job)):
            for kind, verdict in each:
                verdicts[kind].append(verdict)
    rows = ([kind, len(each), f"{np.mean(each):.0%}"] for kind, each in sorted(verdicts.items()))
    print_table(["advice", "times given", "right"], rows)
    drifts, idle = map(np.mean, named.values())
    print(
        f"Under mild noise it names {drifts:.0%} of the drifts and {idle:.0%} of idle parameters."
    )

    jobs = [(task, seed) for seed in range(args.stop_seeds) for task in tasks]
    trials, lost = np.mean([studies.results("stopping").get(stop, *job) for job in jobs], axis=0)
    print(f"StopWhenDone saves {1 - trials / studies.LONG:.0%} and loses {lost:.3f} in regret.")


if __name__ == "__main__":
    main()
