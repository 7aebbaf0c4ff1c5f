"""The calls that made the fixtures of earlier releases.

``python tests/svm/releases.py N``, with release N on the path, writes its studies again. Each
search is stopped part of the way, so that today's release has something to go on with.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.model_selection import PredefinedSplit

from optuna_swarm import CLPSOBFGSSampler, svm

FIXTURES = Path(__file__).parent / "fixtures"

FIRST_X = np.random.default_rng(0).normal(size=(80, 4)).round(3)
FIRST_Y = (FIRST_X[:, 0] * FIRST_X[:, 1] > 0).astype(int)
REPEATED = np.r_[0:80, 0:20]
TYPO = np.where(np.arange(320).reshape(80, 4) == 6, 5000.0, FIRST_X)
GROUPS = np.arange(80) // 4
# The folds that GroupKFold(3) gave. Older versions of scikit-learn order equal groups otherwise.
GROUP_FOLDS = PredefinedSplit((19 - GROUPS) % 3)

rng = np.random.default_rng(0)
LONG = rng.normal(size=(2050, 2)).round(4)
X = rng.normal(size=(80, 3)).round(3)
y = X[:, 0] * X[:, 1] + X[:, 0] + rng.normal(0, 0.2, 80).round(3)
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "b": np.where(X[:, 2] > 1, np.nan, X[:, 1]),
        "day": pd.date_range("2021-01-01", periods=80, freq="9D").strftime("%Y-%m-%d"),
        "took": pd.to_timedelta(rng.permutation(80), unit="h"),
        "shop": rng.choice(list("abc"), 80),
    }
)


def hits(model, X, y):
    return np.mean(model.predict(X) == y)


# The estimator, its options, the arguments of fit, and the trials after which it was stopped.
PLAIN, WITH_COPIES = {"X": FIRST_X, "y": FIRST_Y}, {"X": FIRST_X[REPEATED], "y": FIRST_Y[REPEATED]}
FIRST_FITS = {
    "default": ("SwarmSVC", {}, PLAIN, 12),
    "repeated rows": ("SwarmSVC", {}, WITH_COPIES, 4),
    "wild cell": ("SwarmSVC", {"widths": "shared"}, {"X": TYPO, "y": FIRST_Y}, 3),
    "groups": ("SwarmSVC", {"cv": GROUP_FOLDS}, PLAIN | {"groups": GROUPS}, 3),
    "named": ("SwarmSVC", {"study_name": "named"}, WITH_COPIES, 3),
    "own scorer": ("SwarmSVC", {"objective": "cv", "scoring": hits, "cv": 2}, PLAIN, 2),
}
LATER_FITS = {
    "classes": ("SwarmSVC", {}, {"X": X, "y": y > 0}, 30),
    "classes, frame": ("SwarmSVC", {"probability": True}, {"X": FRAME, "y": y > 0}, 10),
    "classes, groups": ("SwarmSVC", {}, {"X": X, "y": y > 0, "groups": GROUPS}, 4),
    "classes, many rows": (
        "SwarmSVC",
        {"max_samples": 150},
        {"X": LONG, "y": LONG.prod(axis=1) > 0},
        40,
    ),
    "numbers": ("SwarmSVR", {}, {"X": X, "y": y}, 14),
    "numbers, frame": ("SwarmSVR", {"study_name": "named"}, {"X": FRAME, "y": y}, 4),
    "numbers, times": ("SwarmSVR", {"kernel": "rbf"}, {"X": X, "y": y, "times": np.arange(80)}, 2),
    "numbers, dates": ("SwarmSVR", {"kernel": "rbf"}, {"X": FRAME, "y": y, "times": "day"}, 2),
}
FITS = {1: FIRST_FITS, 2: LATER_FITS, 3: LATER_FITS}
MODELS = {"classes, frame": "swarm-svc-{}.npz", "numbers, frame": "swarm-svr-{}.npz"}


def fit(release, case, storage, **more):
    estimator, options, arguments, _ = FITS[release][case]
    model = getattr(svm, estimator)(storage=storage, random_state=0, **options, **more)
    return model.fit(**arguments)


def answers(model):
    rows = FRAME[:8].assign(a=FRAME["a"][:8] + 0.1)
    more = model.predict_interval if model.classes is None else model.predict_proba
    return {"predict": model.predict(rows).tolist(), "more": more(rows).tolist()}


def stop_after(n_trials):
    seen = []

    def stop(study, trial):
        seen.append(trial)
        if len(seen) == n_trials:
            study.stop()

    return stop


def write_what_only_the_first_release_had(storage):
    sampler = CLPSOBFGSSampler(seed=0)
    study = optuna.create_study(storage=storage, study_name="bound", sampler=sampler)
    study.optimize(svm.RadiusMarginBound(**WITH_COPIES), n_trials=3)
    labels = FIRST_Y + (FIRST_X[:, 2] > 1)
    model = svm.KernelSVC(C=2.0, gamma=[0.5, 0.4, 0.1, 0.0]).fit(FIRST_X, labels)
    scores = model.decision_function(FIRST_X[:10] + 0.1)
    np.savez_compressed(FIXTURES / "kernel-svc-1.npz", **model.to_arrays(), scores=scores)


def main(release):
    log = Path(tempfile.mkdtemp()) / "studies.log"
    storage, facts = JournalStorage(JournalFileBackend(str(log))), {}
    for case, (*_, n_trials) in FITS[release].items():
        stopped = fit(release, case, storage, callbacks=[stop_after(n_trials)])
        whole = fit(release, case, None)
        facts[case] = {
            "stored": {study.study_name: len(study.trials) for study in stopped.studies_},
            "best": {study.study_name: study.best_value for study in whole.studies_},
        }
        if case in MODELS:
            from optuna_swarm.tabular import load_model

            whole.save(path := FIXTURES / MODELS[case].format(release))
            facts[case]["answers"] = answers(load_model(path))
    if release == 1:
        write_what_only_the_first_release_had(storage)
    (FIXTURES / f"format-{release}.log.gz").write_bytes(gzip.compress(log.read_bytes(), mtime=0))
    (FIXTURES / f"format-{release}.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main(int(sys.argv[1]))
