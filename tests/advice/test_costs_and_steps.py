import json
import math

import numpy as np
import optuna
import pytest

from optuna_swarm import report_cost, report_step
from optuna_swarm.samplers.reports.cost import read_cost
from optuna_swarm.samplers.reports.steps import read_curve


def test_the_last_cost_is_kept():
    study = optuna.create_study()
    trial = study.ask()
    assert read_cost(study.trials[0]) is None
    for cost in (0, np.float32(1.5), 1.5):
        report_cost(trial, cost)
    report_cost(0, 4, study=study)
    assert read_cost(study.tell(trial, 0.0)) == 4.0


@pytest.mark.parametrize(
    ("cost", "words"),
    [(-1, "not negative"), (math.nan, "finite"), (math.inf, "finite"), (1, "fell from 2.0 to 1.0")],
)
def test_a_bad_cost_is_refused_and_not_stored(cost, words):
    study = optuna.create_study()
    trial = study.ask()
    report_cost(trial, 2)
    with pytest.raises(ValueError, match=words):
        report_cost(trial, cost)
    assert read_cost(study.trials[0]) == 2.0


def test_a_retry_starts_its_cost_and_curve_afresh():
    study = optuna.create_study(directions=["minimize"] * 2)
    trial = study.ask()
    report_cost(trial, 9)
    report_step(trial, [1, 2], 5)
    failed = study.tell(trial, state=optuna.trial.TrialState.FAIL)
    waiting = optuna.trial.TrialState.WAITING
    copied = failed.system_attrs | {"failed_trial": 0}  # as Optuna's retrying callback does
    study.add_trial(optuna.trial.create_trial(state=waiting, system_attrs=copied))
    retry = study.ask()
    report_cost(retry, 1)
    report_step(retry, [3, 4], 0)
    assert (read_cost(study.trials[1]), read_curve(study.trials[1])) == (1.0, {0: (3.0, 4.0)})


def test_one_objectives_curve_is_optunas_own():
    study = optuna.create_study(direction="maximize")
    trial = study.ask()
    assert read_curve(study.trials[0]) == {}
    report_step(trial, [0.5], 3)
    report_step(trial, 0.25, np.int64(1))
    trial.report(0.75, 7)
    assert study.trials[0].intermediate_values == {1: 0.25, 3: 0.5, 7: 0.75}
    assert list(read_curve(study.trials[0]).items()) == [(1, (0.25,)), (3, (0.5,)), (7, (0.75,))]


def test_a_long_curve_comes_back_whole_from_small_attributes_of_strict_json():
    study = optuna.create_study(directions=["minimize", "maximize"] * 10)
    trial, rng = study.ask(), np.random.default_rng(0)
    values = rng.normal(size=(300, 20))
    values[5, :3] = math.nan, math.inf, -math.inf
    for step in rng.permutation(300):
        report_step(trial, values[step], step)
    stored = study.trials[0]
    assert list(read_curve(stored)) == list(range(300))
    np.testing.assert_array_equal(list(read_curve(stored).values()), values)
    assert max(len(json.dumps(a, allow_nan=False)) for a in stored.system_attrs.values()) < 65_535


def test_bad_steps_are_refused_or_ignored():
    study = optuna.create_study(directions=["minimize"] * 2)
    trial = study.ask()
    report_step(trial, (1, 2), 0)
    with pytest.warns(UserWarning, match="already reported"):
        report_step(trial, (3, 4), 0)
    with pytest.raises(ValueError, match="each objective: 2, got 1"):
        report_step(trial, 1.0, 1)
    with pytest.raises(ValueError, match="step must be at least 0"):
        report_step(trial, (1, 2), -1)
    with pytest.raises(TypeError, match="values must be"):
        report_step(trial, ("low", 2), 1)
    assert read_curve(study.trials[0]) == {0: (1.0, 2.0)}


def test_an_objective_can_be_run_again_outside_its_study():
    trial = optuna.trial.FixedTrial({})
    report_cost(trial, 1)
    report_step(trial, (1, 2), 0)
    assert trial.user_attrs == {}
