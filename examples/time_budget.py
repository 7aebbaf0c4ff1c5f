"""Tune a boosted model in ten seconds, starting from what a study on other rows found."""

import optuna
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from optuna_swarm import CLPSOBFGSSampler, SwarmPruner, advise, recommend


def tune(rows: int, seconds: float, related: list[optuna.Study]) -> optuna.Study:
    data = make_classification(rows, n_informative=8, random_state=0)
    X, X_valid, y, y_valid = train_test_split(*data, random_state=0)

    def objective(trial: optuna.Trial) -> float:
        model = HistGradientBoostingClassifier(
            learning_rate=trial.suggest_float("learning_rate", 1e-3, 1, log=True),
            max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 2, 128, log=True),
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 2, 100, log=True),
            max_bins=32,
            warm_start=True,
            random_state=0,
        )
        for trees in (5, 10, 20, 40):
            loss = log_loss(
                y_valid, model.set_params(max_iter=trees).fit(X, y).predict_proba(X_valid)
            )
            trial.report(loss, trees)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    sampler = CLPSOBFGSSampler(cost_aware=True, related=related, guess={"learning_rate": 0.1})
    study = optuna.create_study(sampler=sampler, pruner=SwarmPruner())
    study.optimize(objective, timeout=seconds)
    return study


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = tune(4000, 7, related=[tune(1000, 3, related=[])])

best = recommend(study)
print(f"log loss {best.value:.3f} with {best.params}")
print(len(study.get_trials(states=[optuna.trial.TrialState.PRUNED])), "trials were pruned")
for advice in advise(study):
    print(advice)
