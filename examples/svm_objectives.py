"""Both papers' methods, as plain Optuna studies."""

import optuna
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler

from optuna_swarm import APSSampler, CLPSOBFGSSampler
from optuna_swarm.svm import CVAccuracy, RadiusMarginBound

optuna.logging.set_verbosity(optuna.logging.WARNING)

X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
scaler = MinMaxScaler((-1, 1)).fit(X)
X, X_test = scaler.transform(X), scaler.transform(X_test)

# Li and Tan: CLPSO-BFGS descends the radius-margin bound by its gradient.
bound = RadiusMarginBound.paper(X, y)
study = optuna.create_study(direction=bound.direction, sampler=CLPSOBFGSSampler.paper(seed=0))
study.optimize(bound, n_trials=150)
chosen = bound.select(study)
print(f"Bound {chosen.value:.3f} with {chosen.user_attrs['n_support']} support vectors")
print(f"  test accuracy {bound.fit(chosen.params).score(X_test, y_test):.1%}")

# Blondin and Saad: APS maximises 10-fold accuracy.
accuracy = CVAccuracy.paper(X, y)
study = optuna.create_study(direction=accuracy.direction, sampler=APSSampler.paper(seed=0))
study.optimize(accuracy, n_trials=64)
print(f"Cross-validated accuracy {study.best_value:.1%}")
print(f"  test accuracy {accuracy.fit(study.best_params).score(X_test, y_test):.1%}")
