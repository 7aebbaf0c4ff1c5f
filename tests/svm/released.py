"""The calls that made the fixtures of format 1.

Running this file with the first release on the path writes them again.
"""

import json
from pathlib import Path

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.model_selection import PredefinedSplit

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.svm import KernelSVC, RadiusMarginBound, SwarmSVC

FIXTURES = Path(__file__).parent / "fixtures"

X = np.random.default_rng(0).normal(size=(80, 4)).round(3)
y = (X[:, 0] * X[:, 1] > 0).astype(int)
REPEATED = np.r_[0:80, 0:20]
TYPO = np.where(np.arange(320).reshape(80, 4) == 6, 5000.0, X)
GROUPS = np.arange(80) // 4
# The folds that GroupKFold(3) gave. Older versions of scikit-learn order equal groups otherwise.
GROUP_FOLDS = PredefinedSplit((19 - GROUPS) % 3)


def hits(model, X, y):
    return np.mean(model.predict(X) == y)


# The options, the arguments of fit, and the number of trials after which the search was stopped.
FITS = {
    "default": ({}, {"X": X, "y": y}, 12),
    "repeated rows": ({}, {"X": X[REPEATED], "y": y[REPEATED]}, 4),
    "wild cell": ({"widths": "shared"}, {"X": TYPO, "y": y}, 3),
    "groups": ({"cv": GROUP_FOLDS}, {"X": X, "y": y, "groups": GROUPS}, 3),
    "named": ({"study_name": "named"}, {"X": X[REPEATED], "y": y[REPEATED]}, 3),
    "own scorer": ({"objective": "cv", "scoring": hits, "cv": 2}, {"X": X, "y": y}, 2),
}


def fit(case, storage, **more):
    options, arguments, _ = FITS[case]
    return SwarmSVC(storage=storage, random_state=0, **options, **more).fit(**arguments)


def stop_after(n_trials):
    seen = []

    def stop(study, trial):
        seen.append(trial)
        if len(seen) == n_trials:
            study.stop()

    return stop


if __name__ == "__main__":
    (FIXTURES / "format-1.log").unlink(missing_ok=True)
    storage, facts = JournalStorage(JournalFileBackend(str(FIXTURES / "format-1.log"))), {}
    for case, (*_, n_trials) in FITS.items():
        stopped, whole = fit(case, storage, callbacks=[stop_after(n_trials)]), fit(case, None)
        facts[case] = {
            "stored": {study.study_name: len(study.trials) for study in stopped.studies_},
            "stopped": stopped.studies_[-1].best_value,
            "best": [study.best_value for study in whole.studies_],
        }
    sampler = CLPSOBFGSSampler(seed=0)
    study = optuna.create_study(storage=storage, study_name="bound", sampler=sampler)
    study.optimize(RadiusMarginBound(X[REPEATED], y[REPEATED]), n_trials=3)
    (FIXTURES / "format-1.json").write_text(json.dumps(facts, indent=1) + "\n")

    model = KernelSVC(C=2.0, gamma=[0.5, 0.4, 0.1, 0.0]).fit(X, y + (X[:, 2] > 1))
    scores = model.decision_function(X[:10] + 0.1)
    np.savez_compressed(FIXTURES / "kernel-svc-1.npz", **model.to_arrays(), scores=scores)
