"""Share one study over a Dask cluster: ``pip install "dask[distributed]" optuna-integration``.

Pass a scheduler's address to ``Client`` to use more than this machine.
"""

import optuna
from dask.distributed import Client
from optuna_integration import DaskStorage

from optuna_swarm import CLPSOBFGSSampler


def objective(trial: optuna.Trial) -> float:
    return (trial.suggest_float("x", -5, 5) - 1) ** 2 + (trial.suggest_float("y", -5, 5) + 2) ** 2


def work(study: optuna.Study) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study.optimize(objective, n_trials=30)


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        study = optuna.create_study(storage=DaskStorage(), sampler=CLPSOBFGSSampler(seed=0))
        client.gather([client.submit(work, study, pure=False) for _ in range(2)])
        distinct = {tuple(trial.params.values()) for trial in study.trials}
        print(f"{len(distinct)} distinct points, best value {study.best_value:.1e}")
