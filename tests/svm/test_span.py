import numpy as np
import optuna
import pytest

from optuna_swarm.data.dependence import row_ids
from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm import Evidence, KernelSVC
from optuna_swarm.svm.objectives.adjustment import Adjustment
from optuna_swarm.svm.objectives.identity import Identity, width_names
from optuna_swarm.svm.objectives.span import SpanEstimate
from optuna_swarm.svm.rows import RowsByClass
from tests.svm.problems import blobs, contradictory


def estimator(X, y, weights=(1.0, 2.0, 0.5)):
    return SpanEstimate(RowsByClass.arrange(X, y, merge=False), np.array(weights), row_ids(X))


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
    found = estimator(X, y, [1.0, 2.0]).evaluate(C=C, gamma=0.3)
    loss = np.average(np.maximum(1 - margins, 0) ** 2, weights=1 + y)
    assert found.value == pytest.approx(loss, rel=tolerance)
    assert found.accuracy == pytest.approx(np.average(margins > 0, weights=1 + y), rel=tolerance)


@pytest.mark.parametrize("data", [blobs(classes=3), contradictory(classes=3)])
@pytest.mark.parametrize(
    ("validation", "per_feature"), [(estimator, False), (Evidence, False), (Evidence, True)]
)
def test_an_adjustment_s_gradient_matches_central_differences(data, validation, per_feature):
    X, y = data
    names = ["C", *(width_names(X.shape[1]) if per_feature else ["gamma_factor"])]
    ranges, start = dict.fromkeys(names, (1e-3, 1e3)), dict.fromkeys(names, 1.0)
    gamma, identity = np.linspace(0.5, 1, X.shape[1]), Identity("", "", "")
    objective = Adjustment(validation(X, y), identity, gamma, ranges, [start], penalty=0.01)
    study = optuna.create_study()

    def run(params):
        study.enqueue_trial(params)
        study.optimize(objective, n_trials=1)
        return study.get_trials(deepcopy=False)[-1]

    for logs in np.random.default_rng(0).uniform(-4, 1, (3, len(names))):
        point = dict(zip(names, np.exp(logs).tolist(), strict=True))
        point["C"] *= 50
        for name, slope in read_gradient(run(point))[0].items():
            up, down = (run(point | {name: point[name] * (1 + h)}).value for h in (1e-6, -1e-6))
            difference = np.log(up / down) / 2e-6
            assert slope * point[name] == pytest.approx(difference, rel=1e-3, abs=1e-6)
