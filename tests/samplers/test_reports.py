"""Reports from anywhere: by a trial's number, in other libraries' arrays, for each objective."""

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution

from optuna_swarm import (
    CLPSOBFGSSampler,
    report_cost,
    report_gradient,
    report_residuals,
    report_step,
)
from optuna_swarm.samplers.history import History
from tests.samplers.support import open_storage, phases, points, run, suggest

SPACE = {"x0": FloatDistribution(-5, 5), "x1": FloatDistribution(-5, 5)}


def by_gradient(trial, x, **study):
    report_gradient(trial, {"x0": 4 * x[0] ** 3, "x1": 2 * x[1]}, **study)
    return x[0] ** 4 + x[1] ** 2


def by_residuals(trial, x, **study):
    return report_residuals(trial, [x[0] ** 2, x[1], 1], jacobian={"x1": [0, 1, 0]}, **study)


@pytest.mark.parametrize("evaluate", [by_gradient, by_residuals])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_remote_worker_reports_as_the_objective_would(evaluate, frozen, tmp_path):
    address = f"{tmp_path}/study.log"
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0), storage=open_storage(address))
    remote = optuna.load_study(study_name=None, storage=open_storage(address))
    for _ in range(14):
        number = study.ask(SPACE).number
        stored = remote.trials[number]
        x = [stored.params[name] for name in SPACE]
        remote.tell(number, evaluate(stored if frozen else number, x, study=remote))
    assert "line" in phases(study)
    local = run(CLPSOBFGSSampler(seed=0), lambda t: evaluate(t, suggest(t, 2)), 14)
    assert points(study) == points(local)


@pytest.mark.parametrize("evaluate", [by_gradient, by_residuals])
def test_a_report_that_cannot_be_stored_is_refused(evaluate):
    study = optuna.create_study()
    study.tell(study.ask(SPACE), 0.0)
    study.ask(SPACE)
    for trial, given, message in [
        (1, None, "Pass study="),
        (study.trials[1], None, "Pass study="),
        (0, study, "only a running trial"),
        (2, study, "no trial 2"),
        (-1, study, "no trial -1"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate(trial, [1.0, 1.0], study=given)


class Tensor:
    """Behaves like a torch tensor that requires a gradient, or lives on a GPU."""

    def __init__(self, numbers):
        self._numbers = np.float32(numbers)
        self.shape = self._numbers.shape

    def __array__(self, *args, **kwargs):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")

    def tolist(self):
        return self._numbers.tolist()


def observed(objective):
    study = run(CLPSOBFGSSampler(seed=0), objective, 1)
    history = History(study, {})
    history.refresh(study)
    return history.observe(study.trials[0])


def test_tensors_pass_straight_in():
    def objective(trial):
        suggest(trial, 2)
        report_gradient(trial, Tensor([1, 2]), constraints={"c": {"x1": Tensor(3)}})
        return report_residuals(trial, Tensor([3, 4, 0]), jacobian=Tensor(np.eye(3, 2)))

    seen = observed(objective)
    assert (seen.value, seen.gradient.tolist()) == (25, [10, 20])
    assert seen.constraint_gradients["c"][1] == 30
    assert (seen.fit().jacobian == 10 * np.eye(3, 2)).all()


@pytest.mark.parametrize(
    "number", [1 + 2j, np.complex64(1), np.array([np.complex128(1 + 2j)], dtype=object)]
)
@pytest.mark.parametrize(
    "report",
    [
        lambda trial, z: report_gradient(trial, {"x0": z}),
        lambda trial, z: report_gradient(trial, np.append(z, 1)),
        lambda trial, z: report_gradient(trial, {"x0": 1}, value=z),
        lambda trial, z: report_gradient(trial, {"x0": 1}, constraints=[{"x0": z}]),
        lambda trial, z: report_cost(trial, z),
        lambda trial, z: report_step(trial, z, 0),
    ],
    ids=["derivative", "gradient", "value", "constraint", "cost", "step"],
)
def test_only_residuals_may_be_complex(report, number):
    with pytest.raises(TypeError, match="real number"):
        report(optuna.create_study().ask(SPACE), number)


def test_each_objective_has_its_own_gradient_and_direction():
    def objective(trial):
        x = suggest(trial, 2)
        report_gradient(trial, {"x0": 1, "x1": 2}, objective=0)
        report_gradient(trial, {"x0": 3, "x1": 4}, objective=2)
        return x @ [1, 2], 0.0, x @ [3, 4]

    study = optuna.create_study(directions=["minimize", "minimize", "maximize"])
    study.optimize(objective, n_trials=1)
    history = History(study, {})
    history.refresh(study)
    gradients = history.observe(study.trials[0]).gradients
    assert {i: g.tolist() for i, g in gradients.items()} == {0: [10, 20], 2: [-30, -40]}
    for arguments, message in [
        ({}, "Say which one"),
        ({"objective": 3}, "between 0 and 2"),
        ({"objective": 0, "value": 1.0}, "one objective"),
    ]:
        with pytest.raises(ValueError, match=message):
            report_gradient(study.ask(SPACE), {"x0": 1}, **arguments)


def test_an_infinite_derivative_falls_back_to_a_difference():
    def objective(trial):
        a, b = trial.suggest_float("a", 0, 5), trial.suggest_float("b", 0, 5)
        report_gradient(trial, {"a": 0.5 / a**0.5 if a else np.inf, "b": 2 * (b - 1)})
        return a**0.5 + (b - 1) ** 2

    assert run(CLPSOBFGSSampler(seed=0), objective, 60).best_value < 1e-6
