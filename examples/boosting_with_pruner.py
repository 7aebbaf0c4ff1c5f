"""Tune a boosted model in 40 trials, pruning poor ones early, and see what mattered."""

import optuna
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.importance import SwarmImportanceEvaluator

X, X_valid, y, y_valid = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)


def objective(trial: optuna.Trial) -> float:
    model = HistGradientBoostingClassifier(
        learning_rate=trial.suggest_float("learning_rate", 1e-3, 1, log=True),
        max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 2, 32, log=True),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 100, log=True),
        max_features=trial.suggest_float("max_features", 0.1, 1),
        max_bins=32,
        warm_start=True,
        random_state=0,
    )
    if trial.suggest_categorical("regularised", [False, True]):
        model.set_params(l2_regularization=trial.suggest_float("l2", 1e-3, 100, log=True))
    for trees in (10, 20, 40):
        model.set_params(max_iter=trees).fit(X, y)
        loss = log_loss(y_valid, model.predict_proba(X_valid))
        trial.report(loss, trees)
        if trees < 40 and trial.should_prune():
            raise optuna.TrialPruned
    return loss


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0), pruner=optuna.pruners.MedianPruner())
study.optimize(objective, n_trials=40)

print(f"log loss {study.best_value:.3f} with {study.best_params}")
print(len(study.get_trials(states=[optuna.trial.TrialState.PRUNED])), "of 40 trials were pruned")
shares = optuna.importance.get_param_importances(study, evaluator=SwarmImportanceEvaluator())
for name, share in shares.items():
    print(f"{share:4.0%} {name}")
