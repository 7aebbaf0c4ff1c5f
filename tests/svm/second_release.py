"""The calls that made the fixtures of the second release, whose model files have format 2.

Running this file with that release on the path writes them again.
"""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from optuna.storages.journal import JournalFileBackend, JournalStorage

from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.tabular import load_model

FIXTURES = Path(__file__).parent / "fixtures"

rng = np.random.default_rng(0)
LONG = rng.normal(size=(2050, 2)).round(4)
X = rng.normal(size=(80, 3)).round(3)
y = X[:, 0] * X[:, 1] + X[:, 0] + rng.normal(0, 0.2, 80).round(3)
# That release left out the date and the duration, and knew nothing of a gap but the median.
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "b": np.where(X[:, 2] > 1, np.nan, X[:, 1]),
        "day": pd.date_range("2021-01-01", periods=80, freq="9D").strftime("%Y-%m-%d"),
        "took": pd.to_timedelta(rng.permutation(80), unit="h"),
        "shop": rng.choice(list("abc"), 80),
    }
)

# The estimator, the arguments of fit, and the number of trials after which the search was stopped.
FITS = {
    "classes": (SwarmSVC(), {"X": X, "y": y > 0}, 30),
    "classes, frame": (SwarmSVC(probability=True), {"X": FRAME, "y": y > 0}, 10),
    "classes, groups": (SwarmSVC(), {"X": X, "y": y > 0, "groups": np.arange(80) // 4}, 4),
    "classes, many rows": (SwarmSVC(max_samples=150), {"X": LONG, "y": LONG.prod(axis=1) > 0}, 40),
    "numbers": (SwarmSVR(), {"X": X, "y": y}, 14),
    "numbers, frame": (SwarmSVR(study_name="named"), {"X": FRAME, "y": y}, 4),
    "numbers, times": (SwarmSVR(kernel="rbf"), {"X": X, "y": y, "times": np.arange(80)}, 2),
    "numbers, dates": (SwarmSVR(kernel="rbf"), {"X": FRAME, "y": y, "times": "day"}, 2),
}
MODELS = {"classes, frame": "swarm-svc-2.npz", "numbers, frame": "swarm-svr-2.npz"}


def fit(case, storage, **more):
    estimator, arguments, _ = FITS[case]
    options = estimator.get_params() | {"storage": storage, "random_state": 0} | more
    return type(estimator)(**options).fit(**arguments)


def answers(model):
    rows = FRAME[:8].assign(a=FRAME["a"][:8] + 0.1)
    more = model.predict_interval if model.classes is None else model.predict_proba
    return {"predict": model.predict(rows).tolist(), "more": more(rows).tolist()}


def main():
    from released import stop_after

    log = Path(tempfile.mkdtemp()) / "studies.log"
    storage, facts = JournalStorage(JournalFileBackend(str(log))), {}
    for case, (*_, n_trials) in FITS.items():
        stopped, whole = fit(case, storage, callbacks=[stop_after(n_trials)]), fit(case, None)
        facts[case] = {
            "stored": {study.study_name: len(study.trials) for study in stopped.studies_},
            "best": {study.study_name: study.best_value for study in whole.studies_},
        }
        if case in MODELS:
            whole.save(FIXTURES / MODELS[case])
            facts[case]["answers"] = answers(load_model(FIXTURES / MODELS[case]))
    (FIXTURES / "format-2.log.gz").write_bytes(gzip.compress(log.read_bytes(), mtime=0))
    (FIXTURES / "format-2.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
