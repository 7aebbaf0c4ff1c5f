"""Local searches break no known constraint, and still converge to an optimum on its border."""

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from optuna_swarm import CLPSOBFGSSampler, local_optima, report_residuals
from tests.samplers.support import constrain, report, run, run_rounds, suggest

SPACE = {f"x{i}": FloatDistribution(-1, 1) for i in range(3)}
GOAL = np.array([0.9, 0.6, 0.6])
BORDERS = {
    "plane": (lambda x: [x.sum() - 1.2], GOAL - 0.3),
    "ball": (lambda x: [1e6 * (x @ x - 0.25)], GOAL / np.linalg.norm(GOAL) / 2),
    "vertex": (lambda x: [x[0] + x[1], x[0] - x[1], x[0] + 2 * x[2]], np.zeros(3)),
}


def plain(trial):
    return float(((suggest(trial, 3, 1) - GOAL) ** 2).sum())


def with_gradient(trial):
    report(trial, 2 * (suggest(trial, 3, 1) - GOAL))
    return plain(trial)


def with_constraint(trial):
    constrain(trial, -suggest(trial, 3, 1)[0] - 0.8)
    return plain(trial)


def with_residuals(trial):
    return report_residuals(trial, suggest(trial, 3, 1) - GOAL)


def excesses(study, limits):
    return np.array([limits(trial.params) for trial in study.trials])


@pytest.mark.parametrize("objective", [plain, with_gradient, with_constraint, with_residuals])
@pytest.mark.parametrize(
    ("border", "workers"), [("plane", 1), ("ball", 1), ("ball", 4), ("vertex", 1)]
)
def test_a_search_ends_on_the_border(objective, border, workers):
    function, least = BORDERS[border]

    def limits(params):
        return function(np.array([params[name] for name in SPACE]))

    sampler = CLPSOBFGSSampler(
        seed=0, search_space=SPACE, known_constraints=limits, n_startup_trials=3
    )
    study = optuna.create_study(sampler=sampler)
    for _ in range(20):
        run_rounds(study, objective, workers, 8 // workers)
        if (optimum := local_optima(study)[0]).converged:
            break
    assert excesses(study, limits).max() <= 0
    assert optimum.converged
    assert [optimum.params[name] for name in SPACE] == pytest.approx(least, abs=1e-4)


def test_integers_move_along_the_border():
    def objective(trial):
        x, n = suggest(trial, 2, 1), trial.suggest_int("n", 0, 9)
        constrain(trial, x[0] - 0.5)
        return float(-x.sum() - n / 8)

    def limits(params):
        return [params["x1"] + params["n"] ** 2 / 64 - 0.5]

    space = {"x0": SPACE["x0"], "x1": SPACE["x1"], "n": IntDistribution(0, 9)}
    study = run(
        CLPSOBFGSSampler(seed=0, search_space=space, known_constraints=limits), objective, 70
    )
    assert excesses(study, limits).max() <= 0
    assert study.best_params == pytest.approx({"x0": 0.5, "x1": 0.25, "n": 4}, abs=1e-5)
