"""A worker process of a shared study: ``python -m tests.samplers.worker``.

Starting Python is slow, so it stays up, and takes one job per line of its standard input.
"""

import gc
import json
import os
import signal
import sys

import optuna

import optuna_swarm
from tests.samplers.support import open_storage, phases, sphere


def work(address, study_name, sampler, n_trials, die_in=None):
    def objective(trial):
        value = sphere(trial, 3)
        if die_in and phases(trial.study)[-1] == die_in:
            os.kill(os.getpid(), signal.SIGKILL)
        return value

    sampler = getattr(optuna_swarm, sampler)(seed=0)
    study = optuna.load_study(study_name=study_name, storage=open_storage(address), sampler=sampler)
    study.optimize(objective, n_trials=n_trials)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for line in sys.stdin:
        work(**json.loads(line))
        gc.collect()  # closes the job's connections, of which a server has only so many
        print("done", flush=True)
