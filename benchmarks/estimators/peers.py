"""The models that the estimators are measured against, each with its default settings."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

Predict = Callable[[np.ndarray], np.ndarray]

GRID_ROWS = 1000


def swarm(X, y, regress: bool, threads: int) -> Predict:
    from optuna_swarm import svm

    model = svm.SwarmSVR if regress else svm.SwarmSVC
    return model(random_state=0, n_jobs=threads).fit(X, y).predict


def catboost(X, y, regress: bool, threads: int) -> Predict:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = CatBoostRegressor if regress else CatBoostClassifier
    return model(verbose=0, thread_count=threads, allow_writing_files=False).fit(X, y).predict


def lightgbm(X, y, regress: bool, threads: int) -> Predict:
    from lightgbm import LGBMClassifier, LGBMRegressor

    model = LGBMRegressor if regress else LGBMClassifier
    return model(verbose=-1, n_jobs=threads, random_state=0).fit(X, y).predict


def histogram(X, y, regress: bool, threads: int) -> Predict:
    model = HistGradientBoostingRegressor if regress else HistGradientBoostingClassifier
    return model(random_state=0).fit(X, y).predict


def grid(X, y, regress: bool, threads: int) -> Predict:
    """A Gaussian kernel, tuned on 5 x 5 points by 3 folds of 1,000 rows and refitted on all."""
    scaler = StandardScaler().fit(X)
    X, centre = scaler.transform(X), y.mean() if regress else 0
    points = {"gamma": 4.0 ** np.arange(-3, 2) / X.shape[1]}
    if regress:
        model, points["alpha"] = KernelRidge(kernel="rbf"), 20.0 ** np.arange(-4, 1)
    else:
        model, points["C"] = SVC(), 4.0 ** np.arange(-1, 4)
    rows = np.random.default_rng(0).permutation(len(y))[:GRID_ROWS]
    search = GridSearchCV(model, points, cv=3, refit=False).fit(X[rows], y[rows] - centre)
    model.set_params(**search.best_params_).fit(X, y - centre)
    return lambda X: model.predict(scaler.transform(X)) + centre


def xrfm(X, y, regress: bool, threads: int) -> Predict:
    """It needs validation rows, for which it gets a fifth of the training rows."""
    import torch
    from xrfm import xRFM

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    scaler = StandardScaler().fit(X)
    if regress:
        target = ((y - y.mean()) / y.std()).astype(np.float32)[:, None]
    else:
        labels, target = np.unique(y, return_inverse=True)
    X, X_check, target, target_check = train_test_split(
        scaler.transform(X).astype(np.float32), target, test_size=0.2, random_state=0
    )
    model = xRFM(device="cpu", verbose=False, tuning_metric="mse" if regress else "accuracy")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        model.fit(X, target, X_check, target_check)

    def predict(X):
        answer = np.ravel(model.predict(scaler.transform(X).astype(np.float32)))
        return answer * y.std() + y.mean() if regress else labels[answer]

    return predict


METHODS = {method.__name__: method for method in (swarm, catboost, lightgbm, histogram, grid, xrfm)}


def error(predict: Predict, X, y, regress: bool) -> float:
    """Return the RMSE, or the share of wrong labels in percent."""
    answer = np.ravel(predict(X))
    return float(np.sqrt(np.mean((answer - y) ** 2)) if regress else 100 * np.mean(answer != y))
