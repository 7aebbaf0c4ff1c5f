import numpy as np
import optuna
import pytest

from optuna_swarm.data.dependence import row_ids
from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm import KernelSVC
from optuna_swarm.svm.data import Rows
from optuna_swarm.svm.kernels.gaussian import Gaussian
from optuna_swarm.svm.objectives.identity import Identity
from optuna_swarm.svm.objectives.leave_one_out import LeaveOneOut
from optuna_swarm.svm.objectives.refinement import LeaveOneOutRefinement, Verdict
from tests.svm.problems import blobs, contradictory


def estimator(X, y, weights):
    return LeaveOneOut(Rows.arrange(X, y, merge=False), np.array(weights), row_ids(X))


@pytest.mark.parametrize("data", [blobs(40, spread=2.0), contradictory(40)])
@pytest.mark.parametrize(("C", "tolerance"), [(0.05, 1e-7), (2.0, 0.1)], ids=["exact", "near"])
def test_it_is_what_refitting_without_each_row_and_its_equals_gives(data, C, tolerance):
    X, y = data
    model = KernelSVC(C=C, gamma=0.3, class_weight={0: 1.0, 1: 2.0})
    margins = (2 * y - 1) * [
        model.fit(X[others], y[others]).decision_function([row])[0]
        for row in X
        for others in [(row != X).any(axis=1)]
    ]
    found = estimator(X, y, [1.0, 2.0]).evaluate(C, Gaussian(0.3))
    loss = np.average(np.maximum(1 - margins, 0) ** 2, weights=1 + y)
    assert found.loss == pytest.approx(loss, rel=tolerance)
    assert found.accuracy == pytest.approx(np.average(margins > 0, weights=1 + y), rel=tolerance)


@pytest.mark.parametrize("data", [blobs(classes=3), contradictory(classes=3)])
def test_the_refinements_gradient_matches_central_differences(data):
    X, y = data
    rows = estimator(X, y, [1.0, 2.0, 0.5])
    objective = LeaveOneOutRefinement(rows, 1.0, np.ones(X.shape[1]), Identity("", "", ""))
    study = optuna.create_study()

    def run(params):
        study.enqueue_trial(params)
        study.optimize(objective, n_trials=1)
        return study.trials[-1]

    for C, factor in np.exp(np.random.default_rng(0).uniform([-1, -4], [6, 1], (6, 2))).tolist():
        point = {"C": C, "gamma_factor": factor}
        for name, slope in read_gradient(run(point))[0].items():
            up, down = (run(point | {name: point[name] * (1 + h)}).value for h in (1e-6, -1e-6))
            assert slope * point[name] == pytest.approx((up - down) / 2e-6, rel=1e-3, abs=1e-7)


@pytest.mark.parametrize(
    ("score", "loss", "wins"),
    [(0.805, 0.49, False), (0.82, 0.5, True), (0.79, 0.4, True), (np.nan, 0.5, False)],
)
def test_a_rival_needs_clearly_fewer_errors_or_a_clearly_lower_loss(score, loss, wins):
    assert Verdict(1.0, 1.0, score, loss).beats(Verdict(1.0, 1.0, 0.8, 0.5, doubt=0.01)) == wins
