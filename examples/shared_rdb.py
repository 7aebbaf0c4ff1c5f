"""Share one study between processes: ``python shared_rdb.py [DATABASE_URL]``.

With a PostgreSQL or MariaDB URL, run the same command on other machines to add their workers.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import optuna

from optuna_swarm import CLPSOBFGSSampler


def objective(trial: optuna.Trial) -> float:
    return (trial.suggest_float("x", -5, 5) - 1) ** 2 + (trial.suggest_float("y", -5, 5) + 2) ** 2


def work(url: str) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = CLPSOBFGSSampler(seed=0)  # workers may share a seed
    study = optuna.load_study(study_name="shared", storage=url, sampler=sampler)
    study.optimize(objective, n_trials=15)


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "sqlite:///shared.db"
    # Create the database before the workers start: they would collide over its tables.
    optuna.create_study(study_name="shared", storage=url, load_if_exists=True)
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(work, [url, url]))
    study = optuna.load_study(study_name="shared", storage=url)
    print(len(study.trials), study.best_value, study.best_params)
