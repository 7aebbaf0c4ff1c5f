"""The objectives of the studies in ``fixtures/format-3-unfinished.log`` and ``mixtures-1.log``."""

import numpy as np
from optuna.distributions import FloatDistribution

from optuna_swarm import CLPSOBFGSSampler, report_standard_error
from tests.samplers.support import bowl


def with_idle(trial):
    trial.suggest_float("idle", 0, 1)
    return bowl(trial)


def with_errors(trial):
    report_standard_error(trial, 0.5)
    return bowl(trial) + np.random.default_rng(trial.number).normal(0, 0.5)


def bits(trial):
    signs = [trial.suggest_categorical(f"b{i}", [-1, 1]) for i in range(12)]
    return float(np.dot(signs[:-1], signs[1:]))


def recipe(trial):
    a, b = trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 0.8)
    c = trial.suggest_float("c", 0, 1, step=0.1)
    return a * b + c + trial.suggest_int("m", 1, 9) / trial.suggest_int("n", 1, 9)


def limited():
    space = {"x0": FloatDistribution(-5, 5)}
    return CLPSOBFGSSampler(seed=0, search_space=space, known_constraints=lambda p: [p["x0"]])
