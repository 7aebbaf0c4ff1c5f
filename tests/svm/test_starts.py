"""A study's starting points, for one worker and for several."""

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.samplers import GridSampler, RandomSampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from optuna_swarm.svm import SwarmSVC
from optuna_swarm.svm.tuning.runner import starting_at
from tests.svm.problems import needle

STARTS = [{"x": 0.25}, {"x": 0.75}]


def objective(trial):
    return trial.suggest_float("x", 0, 1)


def run(study, n_trials, **options):
    with starting_at(study, STARTS):
        study.optimize(objective, n_trials=n_trials, **options)
    return [trial.params["x"] for trial in study.trials]


class ContestedQueue(InMemoryStorage):
    """As on SQLite, another process may take the same waiting trial. Here it always ends first."""

    def set_trial_state_values(self, trial_id, state, values=None):
        is_set = super().set_trial_state_values(trial_id, state, values)
        if state is TrialState.RUNNING:
            super().set_trial_state_values(trial_id, TrialState.FAIL)
        return is_set


def test_a_fit_does_not_rely_on_the_queue_of_waiting_trials():
    X, y = needle(80, 2)
    contested = SwarmSVC(storage=ContestedQueue(), random_state=0).fit(X, y)
    alone = SwarmSVC(random_state=0).fit(X, y)
    assert (contested.decision_function(X) == alone.decision_function(X)).all()


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.integers(1, 3))
def test_each_start_is_tried_once_however_the_run_is_divided(parts, n_jobs):
    study = optuna.create_study(sampler=RandomSampler(seed=0))
    for n_trials in parts:
        points = run(study, n_trials, n_jobs=n_jobs)
    assert len(set(points)) == sum(parts)
    if n_jobs == 1:
        assert points[:2] == [0.25, 0.75][: sum(parts)]


def test_a_start_that_another_worker_is_running_comes_last():
    study = optuna.create_study()
    with starting_at(study, STARTS):
        objective(study.ask())
    assert run(study, 2) == [0.25, 0.75, 0.25]


def test_a_failing_start_is_not_tried_for_ever():
    study = optuna.create_study(sampler=RandomSampler(seed=0))
    with starting_at(study, STARTS):
        study.optimize(lambda trial: 1 / (objective(trial) > 2), n_trials=5, catch=ArithmeticError)
    assert len({trial.params["x"] for trial in study.trials}) == 5


def test_a_trial_that_the_user_enqueued_takes_no_start_away():
    study = optuna.create_study()
    study.enqueue_trial({"x": 0.5})
    assert run(study, 3) == [0.5, 0.25, 0.75]


def test_a_grid_loses_no_point_to_the_starts():
    study = optuna.create_study(sampler=GridSampler({"x": [0.0, 0.5, 1.0]}, seed=0))
    assert sorted(run(study, 9)) == [0.0, 0.25, 0.5, 0.75, 1.0]


def test_the_sampler_is_given_back_after_an_error():
    sampler = RandomSampler()
    study = optuna.create_study(sampler=sampler)
    with pytest.raises(ZeroDivisionError), starting_at(study, STARTS):
        study.optimize(lambda trial: objective(trial) / 0, n_trials=1)
    assert study.sampler is sampler
