"""Two objectives: an SVM's error against its number of support vectors, which sets its speed."""

import optuna
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from optuna_swarm import CLPSOBFGSSampler

X, y = load_breast_cancer(return_X_y=True)


def objective(trial: optuna.Trial) -> tuple[float, float]:
    svm = SVC(
        C=trial.suggest_float("C", 1e-2, 1e5, log=True),
        gamma=trial.suggest_float("gamma", 1e-5, 1, log=True),
    )
    folds = cross_validate(make_pipeline(StandardScaler(), svm), X, y, cv=3, return_estimator=True)
    sizes = [len(model[-1].support_) for model in folds["estimator"]]
    return 1 - folds["test_score"].mean(), sum(sizes) / len(sizes)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(directions=["minimize", "minimize"], sampler=CLPSOBFGSSampler(seed=0))
study.optimize(objective, n_trials=50)

front = {tuple(trial.values): trial.params for trial in study.best_trials}
for (error, size), params in sorted(front.items()):
    settings = ", ".join(f"{name} {value:.3g}" for name, value in params.items())
    print(f"{size:3.0f} support vectors, {error:.1%} error: {settings}")
