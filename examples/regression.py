"""SwarmSVR beside gradient boosting on a smooth target, with its members and its intervals."""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

from optuna_swarm.svm import SwarmSVR

X, y = make_friedman1(2400, n_features=10, noise=1.0, random_state=0)  # Five features matter.
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=400, random_state=0)

model = SwarmSVR(random_state=0).fit(X_train, y_train)
for each in model, HistGradientBoostingRegressor().fit(X_train, y_train):
    print(
        f"{type(each).__name__}: RMSE {root_mean_squared_error(y_test, each.predict(X_test)):.2f}"
    )

for member in model.members_:
    print(f"{member.weight:.0%} {member.kernel} on {member.inputs}, C = {member.C:.3g}")
print(", ".join(f"{name} {share:.0%}" for name, share in model.feature_relevances_.items()))

low, high = model.predict_interval(X_test, coverage=0.9).T
print(f"90% intervals cover {np.mean((low <= y_test) & (y_test <= high)):.0%} of the test rows")
