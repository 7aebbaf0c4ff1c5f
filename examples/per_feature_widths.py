"""SwarmSVC finds the two features that matter among twelve, and an SVM with one width cannot."""

import numpy as np
import optuna
from sklearn.model_selection import train_test_split

from optuna_swarm.svm import SwarmSVC

optuna.logging.set_verbosity(optuna.logging.WARNING)

X = np.random.default_rng(0).normal(size=(1300, 12))
y = np.where(X[:, 0] * X[:, 1] > 0, "same sign", "opposite signs")
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=300, random_state=0)

for widths in ("shared", "auto"):
    model = SwarmSVC(widths=widths, random_state=0).fit(X_train, y_train)
    trials = sum(len(study.trials) for study in model.studies_)
    print(f"widths={widths!r}: {1 - model.score(X_test, y_test):.1%} test error, {trials} trials")

for name, share in sorted(model.feature_relevances_.items(), key=lambda item: -item[1])[:4]:
    print(f"{name}: {share:.0%}")
