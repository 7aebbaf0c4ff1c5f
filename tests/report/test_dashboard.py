import copy
import json
import pickle

import optuna
import optuna_dashboard
import pytest
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

from optuna_swarm import CLPSOBFGSSampler, PSOSampler
from optuna_swarm.report import DashboardPanels, dashboard, plot_result
from tests.report.helpers import himmelblau, lines_of, run


@pytest.fixture
def saved(monkeypatch):
    """The id and the figure of each panel that is saved."""
    calls, save = [], optuna_dashboard.save_plotly_graph_object

    def spy(study, figure, *, graph_object_id):
        calls.append((graph_object_id.removeprefix("optuna-swarm-"), json.loads(figure.to_json())))
        return save(study, figure, graph_object_id=graph_object_id)

    monkeypatch.setattr(optuna_dashboard, "save_plotly_graph_object", spy)
    return calls


@pytest.mark.parametrize(
    ("sampler", "n_trials", "panels"),
    [
        (CLPSOBFGSSampler, 60, ["search", "iterations", "diversity", "importances", "effects"]),
        (PSOSampler, 20, ["search", "iterations", "importances", "effects"]),
        (RandomSampler, 5, ["search"]),
        (PSOSampler, 0, []),
    ],
)
def test_only_panels_with_something_to_show_are_saved(saved, sampler, n_trials, panels):
    DashboardPanels().update(run(himmelblau, sampler(seed=0), n_trials))
    assert [name for name, _ in saved] == panels


def test_the_result_has_the_id_that_comes_first_and_leaves_no_stale_copy():
    study = run(himmelblau, RandomSampler(seed=0), 3)
    old = plot_result(study)
    optuna_dashboard.save_plotly_graph_object(study, old, graph_object_id="optuna-swarm-result")
    study.optimize(lambda trial: 0 * himmelblau(trial), n_trials=1)
    DashboardPanels().update(study)
    stored = get_plotly_graph_objects(study._storage.get_study_system_attrs(study._study_id))
    assert "Best trial: #3, with 0" in lines_of(json.loads(stored[""]))
    assert not json.loads(stored["optuna-swarm-result"])["data"]


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_the_result_says_when_the_history_is_blind_to_constraints():
    def objective(trial):
        trial.set_constraint("odd", trial.number % 2)
        return himmelblau(trial)

    text = lines_of(plot_result(run(objective, RandomSampler(seed=0), 4)).to_dict())
    assert "Feasible trials: 2 of 4" in text
    assert "draws infeasible trials as feasible" in text


def test_the_users_note_and_attributes_are_left_alone():
    study = run(himmelblau, PSOSampler(seed=0), 10, storage=InMemoryStorage())
    optuna_dashboard.save_note(study, "my note")
    study.set_user_attr("mine", 1)
    DashboardPanels().update(study)
    assert optuna_dashboard.get_note(study) == "my note"
    assert study.user_attrs == {"mine": 1}


@pytest.mark.parametrize(("cost", "refreshed_after"), [(0, [5, 10, 15, 20, 25, 30]), (1, [5, 25])])
def test_refreshes_wait_for_the_interval_and_longer_if_they_are_slow(
    monkeypatch, cost, refreshed_after
):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    def objective(trial):
        clock.now += 1
        return himmelblau(trial)

    def save(study, figure, graph_object_id):
        if graph_object_id == "optuna-swarm-search":
            clock.now += cost
            seen.append(len(study.trials))

    clock, seen = Clock(), []
    monkeypatch.setattr(dashboard, "time", clock)
    monkeypatch.setattr(optuna_dashboard, "save_plotly_graph_object", save)
    study = optuna.create_study(sampler=RandomSampler(seed=0))
    study.optimize(objective, n_trials=30, callbacks=[DashboardPanels(interval=5)])
    assert seen == refreshed_after


def test_a_failing_refresh_warns_and_the_study_goes_on(monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(optuna_dashboard, "save_plotly_graph_object", fail)
    study = optuna.create_study(sampler=PSOSampler(seed=0))
    with pytest.warns(RuntimeWarning, match="panel was not refreshed: disk full"):
        study.optimize(himmelblau, n_trials=20, callbacks=[DashboardPanels(interval=0)], n_jobs=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 20


def test_one_failing_panel_leaves_the_others(saved):
    study = run(himmelblau, PSOSampler(seed=0), 20)
    with pytest.warns(RuntimeWarning, match="no parameter 'typo'"):
        DashboardPanels(["typo"]).update(study)
    assert [name for name, _ in saved] == ["iterations", "importances", "effects"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_keeps_the_settings(saved, clone):
    panels = clone(DashboardPanels(["y", "x"], interval=0))
    optuna.create_study().optimize(himmelblau, n_trials=1, callbacks=[panels])
    assert saved[0][1]["layout"]["xaxis"]["title"]["text"] == "y"


@pytest.mark.parametrize("options", [{"interval": -1}, {"interval": float("nan")}, {"params": "x"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DashboardPanels(**options)
