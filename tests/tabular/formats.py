"""Writes the fixtures of the model file's newest format: ``python -m tests.tabular.formats``.

Run it only for a new format. The files of a released one never change.
"""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from optuna_swarm.model_file.model import FORMAT
from optuna_swarm.svm import KernelSVC, KernelSVR, Member
from optuna_swarm.tabular import Model, TableEncoder, load_model

FIXTURES = Path(__file__).parent / "fixtures"
NEW_ROWS = pd.DataFrame(
    {
        "girth": [0.1, 0.5, 0.9, np.nan, -999, 500, 0.3, 0.7],
        "age": [10, 80, 45, 30, 60, 20, 95, 5],
        "soil": ["clay", "sand", "SAND", "clay", None, "peat", "clay", "sand"],
    }
)


def answers(model):
    """Return all that a model says about the new rows."""
    more = model.predict_interval if model.classes is None else model.predict_proba
    return {"predict": model.predict(NEW_ROWS).tolist(), "more": more(NEW_ROWS).tolist()}


def main():
    rng, n = np.random.default_rng(0), 90
    soil = rng.choice(["clay", "sand"], n)
    frame = pd.DataFrame({"girth": rng.random(n), "age": rng.uniform(0, 100, n), "soil": soil})
    height = 9 * frame["girth"] + np.sqrt(frame["age"]) + 3 * (soil == "clay") + rng.normal(size=n)
    codes, labels = pd.qcut(height, 3, labels=False).to_numpy(), ["low", "middle", "tall"]
    encoder = TableEncoder().fit(frame)
    X = encoder.transform(frame)
    members = [
        Member("matern", "values", 30.0, np.array([0.2, 0.1, 0.05, 0.05]), 0.3),
        Member("laplace", "ranks", 30.0, 0.1, 0.3),
    ]
    models = {
        "svm": (KernelSVC(C=5.0, gamma=0.2).fit(X, codes).calibrate(X, codes), labels),
        "average": (KernelSVC(members=members).fit(X, codes).calibrate(X, codes), labels),
        "regressor": (KernelSVR(members=members).fit(X, height), None),
    }
    small = {"EXACT_ROWS": 10, "_LEAF_ROWS": (30, 30), "_CENTRES": {0: 12}}
    with patch.multiple("optuna_swarm.svm.solvers.low_rank", **small):  # as for a large table
        models["low-rank"] = KernelSVR(members=members).fit(X, height), None
    FIXTURES.mkdir(exist_ok=True)
    expected = {}
    for kind, (predictor, classes) in models.items():
        path = FIXTURES / f"{kind}-format-{FORMAT}.npz"
        Model(encoder, predictor, classes, "height").save(path)
        expected[path.name] = answers(load_model(path))
    (FIXTURES / f"format-{FORMAT}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
