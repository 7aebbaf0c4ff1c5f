"""The least-squares SVM's objectives and solvers, against their definitions."""

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.stats import multivariate_normal
from sklearn.datasets import make_friedman1

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers import make_sampler
from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm import Evidence, KernelSVC, KernelSVR, LeaveOneOutError, relevances_of
from optuna_swarm.svm.kernels import INPUTS, KERNELS, Matern
from optuna_swarm.svm.rows import MergedRows
from optuna_swarm.svm.solvers import leaves, low_rank
from tests.svm.gradients import log_slope

X, y = make_friedman1(60, 6, noise=0.5, random_state=0)
GROUPS = np.sqrt(4 * np.arange(60)).astype(int)
WEIGHTS = 1.0 + np.arange(60) % 3
OBJECTIVES = [Evidence, LeaveOneOutError]


def bordered_solution(K, ridge, y):
    """Return the multipliers and the bias, by the textbook's system."""
    ones = np.ones((len(K), 1))
    solution = np.linalg.solve(np.block([[K + np.diag(ridge), ones], [ones.T, 0]]), np.r_[y, 0])
    return solution[:-1], solution[-1]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
def test_the_closed_form_equals_refitting(kernel, groups):
    K, units, errors = KERNELS[kernel](0.4).matrix(X), np.arange(60), np.empty(60)
    units = units if groups is None else groups
    for unit in np.unique(units):
        out, rest = units == unit, units != unit
        alphas, bias = bordered_solution(K[rest][:, rest], 1 / (30 * WEIGHTS[rest]), y[rest])
        errors[out] = y[out] - K[out][:, rest] @ alphas - bias
    objective = LeaveOneOutError(X, y, kernel=kernel, groups=groups, sample_weight=WEIGHTS)
    expected = np.sqrt(np.average(errors**2, weights=WEIGHTS))
    assert objective.evaluate(C=30, gamma=0.4).value == pytest.approx(expected)


def test_the_evidence_is_a_power_of_the_marginal_likelihood():
    contrasts = null_space(np.ones((1, 60))).T

    def log_likelihood(C, gamma):
        H, z = contrasts @ (Matern(gamma).matrix(X) + np.eye(60) / C) @ contrasts.T, contrasts @ y
        return multivariate_normal(cov=H * (z @ np.linalg.solve(H, z)) / 59).logpdf(z)

    a, b = (Evidence(X, y).evaluate(C=C, gamma=g).value for C, g in [(30, 0.4), (2, 3.0)])
    assert -59 * np.log(a / b) == pytest.approx(log_likelihood(30, 0.4) - log_likelihood(2, 3.0))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(OBJECTIVES),
    st.fixed_dictionaries(
        {"kernel": st.sampled_from(list(KERNELS)), "inputs": st.sampled_from(INPUTS)},
        optional={
            "groups": st.just(GROUPS),
            "sample_weight": st.just(WEIGHTS),
            "block_size": st.just(20),
        },
    ),
    st.sampled_from([y, np.digitize(y, [12, 16])]),
    st.integers(0, 999),
)
def test_a_trial_reports_the_exact_gradient(kind, options, target, seed):
    objective, study = kind(X, target, widths="per_feature", **options), optuna.create_study()
    point = np.exp(np.random.default_rng(seed).uniform(-3, 2, 7))
    study.enqueue_trial(params := dict(zip(objective.ranges, point, strict=True)))
    study.optimize(objective, n_trials=1)
    gradient = read_gradient(study.trials[0])[0]

    def log_value(point):
        return np.log(objective(optuna.trial.FixedTrial(dict(zip(params, point, strict=True)))))

    for k, name in list(enumerate(params))[::3]:
        slope = log_slope(log_value, point, k)
        assert gradient[name] * point[k] == pytest.approx(slope, rel=1e-3, abs=1e-7)


@pytest.mark.parametrize("kind", OBJECTIVES)
def test_repeated_rows_do_not_vouch_for_each_other(kind):
    twice = kind(np.tile(X, (2, 1)), np.tile(y, 2)).evaluate(C=1e6, gamma=500).value
    assert twice > 2 * kind(X, y).evaluate(C=100, gamma=0.2).value


@pytest.mark.parametrize("kind", OBJECTIVES)
def test_in_a_study_the_gradient_beats_other_samplers(kind):
    objective, best = kind(X, y, widths="per_feature"), {}
    for name in ("tpe", "cmaes", "clpso-bfgs"):
        study = optuna.create_study(sampler=make_sampler(name, seed=0))
        study.optimize(objective, n_trials=40)
        best[name] = study.best_value
    assert min(best, key=best.get) == "clpso-bfgs"
    relevances = relevances_of(study)
    assert relevances["x5"] < relevances["x0"] / 5
    assert objective.fit(study.best_params).score(*make_friedman1(300, 6, random_state=1)) > 0.8
    with pytest.raises(ValueError, match="other settings"):
        study.optimize(kind(X, y, widths="per_feature", kernel="laplace"), n_trials=1)


def test_labels_give_a_classifier():
    labels = np.where(y > 14, "high", "low")
    objective, study = Evidence(X, labels), optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(objective, n_trials=15)
    model = objective.fit(study.best_params)
    assert isinstance(model, KernelSVC)
    assert model.score(X, labels) > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "poly"}, "kernel must be one of"),
        ({"inputs": "logs"}, "inputs must be one of"),
        ({"block_size": 1}, "block_size"),
        ({"groups": np.zeros(60)}, "one group"),
        ({"sample_weight": np.arange(60)}, "must be positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        LeaveOneOutError(X, y, **options)


def test_few_rows_are_solved_exactly():
    alphas, bias = bordered_solution(Matern(0.4).matrix(X), 1 / (30 * WEIGHTS), y)
    model = KernelSVR(kernel="matern", C=30, gamma=0.4).fit(X, y, WEIGHTS)
    assert model.predict(X + 0.05) == pytest.approx(Matern(0.4).matrix(X + 0.05, X) @ alphas + bias)


@pytest.fixture
def small_leaves(monkeypatch):
    """Make 600 rows as many as a large table has."""
    monkeypatch.setattr(low_rank, "EXACT_ROWS", 100)
    monkeypatch.setattr(low_rank, "_LEAF_ROWS", (50, 50))
    monkeypatch.setattr(low_rank, "_CENTRES", {0: 60})
    monkeypatch.setattr(leaves, "_FEW_ROWS", 100)
    monkeypatch.setattr(leaves, "_RUN_ROWS", 100)
    inputs, target = make_friedman1(600, 5, noise=0.5, random_state=0)
    return MergedRows(inputs, target[:, None], np.tile(WEIGHTS, 10))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("C", [10.0, 1e6], ids=["single", "double"])
def test_the_low_rank_solver_is_exact_for_its_own_kernel(small_leaves, name, C):
    kernel, targets, watched = KERNELS[name](0.5), small_leaves, np.array([3, 411])
    expansion, residuals = low_rank.solve(kernel, C, targets, watched)
    to_centres = kernel.matrix(targets.X, expansion.centres)
    K = to_centres @ np.linalg.solve(kernel.matrix(expansion.centres), to_centres.T)
    leaf = expansion.partition.leaves_of(targets.X)
    K = np.where(leaf[:, None] == leaf, kernel.matrix(targets.X), K)
    ridge, target = 1 / (C * targets.weights), targets.Y[:, 0]
    alphas, bias = bordered_solution(K, ridge, target)
    assert len(expansion.edges) == 17
    assert expansion.predict(kernel, targets.X)[:, 0] == pytest.approx(K @ alphas + bias, abs=0.01)
    for row, residual in zip(watched, residuals[:, 0], strict=True):
        rest = np.arange(600) != row
        alphas, bias = bordered_solution(K[rest][:, rest], ridge[rest], target[rest])
        assert residual == pytest.approx(target[row] - K[row, rest] @ alphas - bias, abs=0.01)


def test_threads_change_nothing_and_the_bar_reaches_its_end(small_leaves, capsys):
    rows = small_leaves.X, small_leaves.Y[:, 0]
    alone = KernelSVR(n_jobs=1).fit(*rows)
    assert capsys.readouterr().err == ""
    together = KernelSVR(n_jobs=2, show_progress_bar=True).fit(*rows)
    assert "600/600" in capsys.readouterr().err
    np.testing.assert_allclose(together.predict(X[:, :5]), alone.predict(X[:, :5]), rtol=1e-6)
    loaded = KernelSVR.from_arrays(alone.to_arrays())
    assert (loaded.predict(X[:, :5]) == alone.predict(X[:, :5])).all()
