import numpy as np
import optuna
import pytest

from optuna_swarm import CLPSOBFGSSampler, local_optima, report_residuals
from optuna_swarm.report import DashboardPanels, plot_residuals

TIMES = np.linspace(0, 1, 5000)
DATA = 2 * TIMES + 0.01 * np.sin(1e3 * TIMES) + (np.arange(5000) == 1234)


def fitted():
    def objective(trial):
        trial.suggest_float("<b>idle", 0, 1)
        return report_residuals(trial, trial.suggest_float("slope", 0, 5) * TIMES - DATA)

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(objective, n_trials=20)
    return study


def test_thinning_keeps_an_outlier_and_the_estimates_are_listed():
    figure = plot_residuals(study := fitted(), max_points=100)
    points = dict(zip(figure.data[1].x, figure.data[1].y, strict=True))
    assert len(points) <= 100
    assert points[1234] < -0.98
    best, text = local_optima(study)[0], figure.layout.annotations[0].text
    assert f"slope = {best.params['slope']:.6g} ± {best.standard_errors['slope']:.2g}" in text
    assert "&lt;b&gt;idle: not determined" in text


def test_only_a_fit_gets_the_panel():
    plain = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    plain.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    for study, expected in ((plain, False), (fitted(), True)):
        DashboardPanels().update(study)
        keys = study._storage.get_study_system_attrs(study._study_id)
        assert any("optuna-swarm-residuals" in key for key in keys) == expected


@pytest.mark.filterwarnings("ignore:4 of 20 residuals")
@pytest.mark.parametrize("max_points", [2000, 6])
def test_a_residual_is_drawn_at_its_measurements_place(max_points):
    data = np.where(np.arange(20) == 15, 9.0, 1.0)
    data[[0, 4, 5, 19]] = np.nan
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(lambda t: report_residuals(t, t.suggest_float("level", 0, 2) - data), n_trials=5)
    band, points = plot_residuals(study, max_points=max_points).data
    assert points.x[np.argmin(points.y)] == 15
    assert not {0, 4, 5, 19} & set(points.x)
    assert (min(band.x), max(band.x)) == (-0.5, 19.5)
