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
        "felled": ["2021-03-06", "2022-08-01", None, "2030-01-01"] * 2,
        "dried": pd.to_timedelta([1, 5, None, 9] * 2, unit="D"),
        "plot": ["p1", "p7", "p99", None] * 2,
        "planted": ["02/03/72", "12/25/60", "1965-07-01", None] * 2,
        "seen": ["2021-07-03T22:30Z", "2021-01-09T00:00+01:00"] * 4,
        "price": ["1.234", "12,5", "(1.234,5)", "<2"] * 2,
        "region": ["NA", "EU", None, "AS"] * 2,
    }
)


def answers(model):
    """Return all that a model says about the new rows."""
    more = model.predict_interval if model.classes is None else model.predict_proba
    return {"predict": model.predict(NEW_ROWS).tolist(), "more": more(NEW_ROWS).tolist()}


def main():
    rng, n = np.random.default_rng(0), 150
    soil, plot, days = (
        rng.choice(["clay", "sand"], n),
        rng.integers(15, size=n),
        rng.integers(700, size=n),
    )
    frame = pd.DataFrame({"girth": rng.random(n), "age": rng.uniform(0, 100, n), "soil": soil})
    height = 9 * (frame["girth"] > 0.5) + 3 * (soil == "clay") + plot + days / 200
    height += (frame["age"] / 30) ** 2 * rng.normal(size=n)
    frame["girth"] = frame["girth"].mask(rng.random(n) < 0.1)
    frame["felled"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(days, unit="D")
    frame["dried"], frame["plot"] = pd.to_timedelta(days % 11, unit="D"), [f"p{k}" for k in plot]
    frame["planted"] = (frame["felled"] - pd.to_timedelta(days * 9 + 16_000, unit="D")).dt.strftime(
        "%m/%d/%y"
    )
    frame["seen"] = frame["felled"].dt.tz_localize("Europe/Berlin")
    frame["price"] = [f"{value:.2f}".replace(".", ",") for value in rng.uniform(0, 2000, n)]
    frame["region"] = rng.choice(["EU", "NA", ""], n)
    codes, labels = pd.qcut(height, 3, labels=False).to_numpy(), ["low", "middle", "tall"]
    encoder = TableEncoder()
    X = np.column_stack([encoder.fit_transform(frame, height), days / 700])
    encoder, options = (
        encoder.with_constant(1.0),
        {"members": [Member("laplace", "ranks", 3.0, 0.1)]},
    )
    with patch.dict("optuna_swarm.svm.models.trees._SETTINGS", max_iter=12, learning_rate=0.3):
        classifier = KernelSVC(**options, trees=True).fit(X, codes).calibrate(X, codes)
        regressor = KernelSVR(**options, trees=True, floor=9.0).fit(X, height)
    assert classifier.trees_weight_
    assert regressor.trees_weight_
    assert len(regressor.to_arrays()["scale_columns"])
    models = {
        "classifier": (classifier.choose_threshold(costs={1: 3}), labels),
        "regressor": (regressor, None),
    }
    FIXTURES.mkdir(exist_ok=True)
    expected = {}
    for kind, (predictor, classes) in models.items():
        path = FIXTURES / f"{kind}-format-{FORMAT}.npz"
        Model(encoder, predictor, classes, "height").save(path)
        expected[path.name] = answers(load_model(path))
    (FIXTURES / f"format-{FORMAT}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
