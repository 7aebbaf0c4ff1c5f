"""Tables with more features than can have a width each."""

import numpy as np
import pytest

from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.svm.errors import ScreeningWarning

NOISE = np.random.default_rng(0).normal(size=(500, 1500))
y = np.arange(500) % 2
USEFUL = np.arange(10) * 101


def fitted(estimator, X, y, message):
    with pytest.warns(ScreeningWarning, match=f"1,500 features.*{message}"):
        return estimator(random_state=0).fit(X[:100], y[:100])


def test_a_few_useful_features_are_found_among_many():
    X = NOISE + np.outer(y, np.isin(np.arange(1500), USEFUL))
    model = fitted(SwarmSVC, X, y, "say most")
    assert model.score(X[100:], y[100:]) > 0.87
    assert model.feature_importances_[USEFUL].sum() > 0.6
    assert model.best_params_["gamma"].shape == (1500,)


def test_many_weak_features_are_all_kept():
    X = NOISE + 0.2 * y[:, None]
    assert fitted(SwarmSVC, X, y, "share one width").score(X[100:], y[100:]) > 0.95


def test_features_that_fit_by_chance_earn_no_score():
    with pytest.warns(ScreeningWarning):
        model = SwarmSVC(widths="per_feature", n_trials=15, random_state=0).fit(NOISE[:60], y[:60])
    assert model.best_score_ < 0.72


def test_the_regressor_screens_too():
    values = NOISE[:, 7] + NOISE[:, 900] + 0.1 * np.random.default_rng(1).normal(size=500)
    assert fitted(SwarmSVR, NOISE, values, "say most").score(NOISE[100:], values[100:]) > 0.9
