"""Li and Tan's Tables 3 and 4, and the corners of the papers' ranges on real data."""

import math
from itertools import product

import numpy as np
import optuna
import pytest

from benchmarks.papers.data import case_study, partition, published, to_unit_range
from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.svm import CVAccuracy, RadiusMarginBound
from tests.svm.gradients import assert_gradient_over_the_box

ROWS = [row for row in published("li-tan-tables-3-4") if row["reproducible"] == "yes"]

pytestmark = pytest.mark.usefixtures("data_dir")


def test_every_reproducible_row_is_listed():
    assert len(ROWS) == 44


@pytest.mark.parametrize("row", ROWS, ids=lambda r: f"{r['set']}-{r['loss']}-{r['ln_C']}")
def test_published_row(row):
    X, X_test, y, y_test = case_study(row["set"])
    params = {"C": math.exp(float(row["ln_C"])), "gamma": math.exp(-float(row["ln_sigma2"])) / 2}
    objective = RadiusMarginBound.paper(X, y, loss=row["loss"])
    result = objective.evaluate(**params)
    assert result.value == pytest.approx(float(row["bound"]), abs=5e-4)
    assert result.n_support == pytest.approx(int(row["n_support"]), rel=0.025)
    error = 1 - objective.fit(params).score(X_test, y_test)
    assert error == pytest.approx(float(row["test_error"]), abs=0.0015)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("name", ["titanic", "flare_solar"])
@pytest.mark.filterwarnings("ignore:The SVM was solved only roughly")
def test_contradictory_rows_give_finite_results_all_over_the_ranges(name, loss):
    X, _, y, _ = partition(f"ida/{name}")
    X = to_unit_range(X)
    bound = RadiusMarginBound.paper(X, y, loss=loss)
    for ln_C, ln_sigma2 in product(np.linspace(-10, 10, 5), repeat=2):
        result = bound.evaluate(C=math.exp(ln_C), gamma=math.exp(-ln_sigma2) / 2)
        assert result.value > 0
        assert np.isfinite([result.value, *result.gradient.values()]).all()
    accuracy = CVAccuracy.paper(X, y, cv=3, loss=loss)
    for log_C, log_gamma in product([-5, 8, 20], [-20, -8, 3]):
        assert 0.3 < accuracy.evaluate(C=2.0**log_C, gamma=2.0**log_gamma).value < 0.9


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("name", ["banana", "waveform"])
def test_gradients_on_the_case_studies(name, loss):
    X, _, y, _ = case_study(name)
    assert_gradient_over_the_box(RadiusMarginBound.paper(X, y, loss=loss), n_points=6)


def test_the_papers_swarm_leaves_a_plateau_on_which_all_its_particles_began():
    def flat_but_for_a_dip(trial):
        x, z = trial.suggest_float("x", 0, 1), trial.suggest_float("z", 0, 1)
        return 1 + 1e-6 * z + min(0.0, (x - 0.5) ** 2 + (z - 0.85) ** 2 - 0.15**2)

    for seed in range(6):
        study = optuna.create_study(sampler=CLPSOBFGSSampler.paper(seed))
        study.optimize(flat_but_for_a_dip, 100, callbacks=[lambda s, t: t.value < 1 and s.stop()])
        assert study.best_value < 1
