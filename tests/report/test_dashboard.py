import copy
import json
import os
import pickle
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import optuna
import optuna_dashboard
import pytest
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

from optuna_swarm import CLPSOBFGSSampler, PSOSampler
from optuna_swarm.report import DashboardPanels, dashboard, plot_confusion, plot_result
from optuna_swarm.report.storage import PanelStorage
from tests.report.helpers import himmelblau, lines_of, run, stored_panels, whole_result


@pytest.fixture
def saved(monkeypatch):
    """The name and the figure of each panel that is saved, but for the result."""
    calls, write = [], PanelStorage.write

    def spy(storage, panel, figure):
        if panel:
            calls.append((panel.removeprefix("optuna-swarm-"), json.loads(figure.to_json())))
        write(storage, panel, figure)

    monkeypatch.setattr(PanelStorage, "write", spy)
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
    assert ": #3, " in lines_of(json.loads(stored[""]))
    assert not json.loads(stored["optuna-swarm-result"])["data"]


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

    def write(storage, panel, figure):
        if panel == "optuna-swarm-search":
            clock.now += cost
            seen.append(len(study.trials))

    clock, seen = Clock(), []
    monkeypatch.setattr(dashboard, "time", clock)
    monkeypatch.setattr(PanelStorage, "write", write)
    study = optuna.create_study(sampler=RandomSampler(seed=0))
    study.optimize(objective, n_trials=30, callbacks=[DashboardPanels(interval=5)])
    assert seen == refreshed_after


def test_a_failing_refresh_warns_and_the_study_goes_on(monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(PanelStorage, "write", fail)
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


@pytest.mark.parametrize("mark", [None, "mine", {"objective": "RadiusMarginBound", "format": 1}])
def test_the_users_attributes_change_no_panel(mark):
    study = run(himmelblau, RandomSampler(seed=0), 4)
    DashboardPanels().update(study)
    before = stored_panels(study)
    attrs = {"stage": "dev", "result_study": study.study_name, "relevances": {"x": 1.0, "y": 0.2}}
    for key, value in (attrs | {"result": object(), "swarm_svm": mark}).items():
        study.set_user_attr(key, value)
    DashboardPanels().update(study)
    assert stored_panels(study) == before


def test_each_panel_names_the_last_trial_that_it_knows():
    study = run(himmelblau, PSOSampler(seed=0), 12)
    study.ask()
    DashboardPanels().update(study)
    study.optimize(himmelblau, n_trials=2)
    titles = [panel["layout"]["title"]["text"] for panel in stored_panels(study).values()]
    assert len(titles) >= 4
    assert all("As of trial 11<" in title for title in titles)


def test_a_result_that_has_grown_shorter_leaves_no_stale_part():
    def wide(trial):
        return sum(trial.suggest_float(f"{'long_name_' * 2}{i}", 0, 1) for i in range(30))

    study = run(wide, RandomSampler(seed=0), 1)
    DashboardPanels().update(study)
    assert "long_name" in lines_of(stored_panels(study)["result-2"])
    assert whole_result(stored_panels(study)).count("long_name_long_name_") == 30
    study.optimize(lambda trial: -9.0, n_trials=1)
    DashboardPanels().update(study)
    assert "long_name" not in whole_result(stored_panels(study))


class Watched(InMemoryStorage):
    """Calls ``before_write`` each time that a part of a panel is about to be stored."""

    def before_write(self):
        pass

    def set_study_system_attr(self, study_id, key, value):
        if key.startswith("dashboard:"):
            self.before_write()
        super().set_study_system_attr(study_id, key, value)


@pytest.mark.parametrize("turn", [0, 1])
def test_a_worker_that_is_overtaken_leaves_whole_and_current_panels(turn):
    def overtake():
        stored_panels(study)  # The dashboard can parse them at any moment.
        if next(turns, None) == turn:
            study.optimize(himmelblau, n_trials=1)
            DashboardPanels().update(study)

    storage, turns = Watched(), iter(range(turn + 1))
    study = run(himmelblau, RandomSampler(seed=0), 5, storage=storage)
    storage.before_write = overtake
    DashboardPanels().update(study)
    panels = stored_panels(study)
    assert set(panels) == {"result", "search"}
    assert all("As of trial 5<" in panel["layout"]["title"]["text"] for panel in panels.values())


def test_a_panel_in_the_dashboards_own_pieces_is_replaced_whole():
    study = run(himmelblau, RandomSampler(seed=0), 3)
    old = plot_confusion([[1] * 30] * 30, list(range(30)))
    optuna_dashboard.save_plotly_graph_object(study, old, graph_object_id="optuna-swarm-search")
    DashboardPanels().update(study)
    assert stored_panels(study)["search"]["data"][0]["name"] == "trials"


def test_no_attribute_is_too_long_for_mysql():
    study = optuna.create_study()
    figure = plot_confusion([[123456] * 120] * 120, list(range(120)))
    dashboard.save_panel(study, "test", lambda _: figure)
    sizes = [len(json.dumps(v)) for v in study._storage.get_study_system_attrs(0).values()]
    assert max(sizes) <= 65_535 < sum(sizes)
    assert stored_panels(study)["test"]["data"] == json.loads(figure.to_json())["data"]


@pytest.mark.server
@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("server", ["OPTUNA_SWARM_POSTGRESQL", "OPTUNA_SWARM_MARIADB"])
def test_two_workers_write_panels_that_a_reader_always_finds_whole(server):
    url = os.environ.get(server) or pytest.skip(f"{server} is not set")
    study = optuna.create_study(storage=url, study_name=uuid.uuid4().hex)
    together = threading.Barrier(2, timeout=120)

    def work(seed):
        sampler = RandomSampler(seed=seed)
        own = optuna.load_study(study_name=study.study_name, storage=url, sampler=sampler)
        panels = DashboardPanels()
        for _ in range(6):
            together.wait()
            own.optimize(himmelblau, n_trials=3)
            panels.update(own)

    seen = set()
    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(work, seed) for seed in range(2)]
        while wait(workers, timeout=0.02).not_done:
            seen.add(whole_result(stored_panels(study)))
    assert [worker.result() for worker in workers] == [None, None]
    assert len(seen) > 2
    panels = stored_panels(study)
    assert "As of trial 35: 36 complete" in whole_result(panels)
    assert all("As of trial 35<" in panel["layout"]["title"]["text"] for panel in panels.values())


def test_a_figure_that_would_not_fit_one_attribute_is_drawn_with_fewer_points(monkeypatch):
    monkeypatch.setattr("optuna_swarm.report.storage._MOST_BYTES", 6_000)
    study = run(himmelblau, RandomSampler(seed=0), 120)
    DashboardPanels().update(study)
    assert " of 120 trials" in stored_panels(study)["search"]["layout"]["title"]["text"]
    assert "dashboard:plot_data:optuna-swarm-search:1" not in study._storage.get_study_system_attrs(
        0
    )
