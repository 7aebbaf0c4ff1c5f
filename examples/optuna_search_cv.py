"""Tune any scikit-learn estimator with our sampler, through optuna-integration's OptunaSearchCV."""

import warnings

import optuna
from optuna.distributions import FloatDistribution
from optuna_integration import OptunaSearchCV
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from optuna_swarm import CLPSOBFGSSampler

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", "`optuna.terminator`")  # OptunaSearchCV gives it in each trial.
X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

space = {
    "svc__C": FloatDistribution(1e-2, 1e4, log=True),
    "svc__gamma": FloatDistribution(1e-5, 1e1, log=True),
}
# OptunaSearchCV maximises, and adds every fit's trials to the study that it is given.
# So give each fit a new study: scores from other rows would leak into the choice.
study = optuna.create_study(direction="maximize", sampler=CLPSOBFGSSampler(seed=0))
search = OptunaSearchCV(make_pipeline(StandardScaler(), SVC()), space, study=study, n_trials=40)
search.fit(X_train, y_train)
print(f"{search.best_params_}: test accuracy {search.score(X_test, y_test):.3f}")
