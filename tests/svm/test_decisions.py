"""What a user does with a model: thresholds, intervals, explanations, and one row at a time."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import recall_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from optuna_swarm.data.attribution import shapley_values
from optuna_swarm.svm import KernelSVR, SwarmSVC, SwarmSVR
from optuna_swarm.svm.models.intervals import Intervals
from optuna_swarm.tabular import load_model

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "dose": rng.normal(size=2200),
        "age": np.where(rng.random(2200) < 0.1, np.nan, rng.normal(50, 10, 2200)),
        "ward": rng.choice(["east", "west"], 2200),
        "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(8, size=2200), "D"),
    }
)
RISK = 2 * TABLE["dose"] + (TABLE["ward"] == "west") + rng.logistic(size=2200)
LABELS = np.where(RISK > 2.5, "ill", "fit")
X, y, NEW, Y_NEW = TABLE[:200], LABELS[:200], TABLE[200:], LABELS[200:]


def classifier(**options):
    return SwarmSVC(n_trials=20, random_state=0, **options)


@functools.cache
def fitted(kind):
    if kind == "value":
        return SwarmSVR(n_trials=18, random_state=0).fit(X, RISK[:200])
    return classifier(probability=kind == "probability").fit(X, y)


def recall(model):
    return recall_score(Y_NEW, model.predict(NEW), pos_label="ill")


def test_costs_give_the_cheapest_answer_and_are_saved(tmp_path):
    model = classifier(costs={"ill": 9}).fit(X, y)
    assert model.threshold_ == pytest.approx(0.1)
    says_ill = model.predict(NEW) == "ill"
    assert (says_ill == (model.predict_proba(NEW)[:, 1] >= 0.1)).all()
    assert (says_ill == (model.decision_function(NEW) >= 0)).all()

    def cost(answers):
        return np.mean((answers != Y_NEW) * np.where(Y_NEW == "ill", 9, 1))

    assert cost(model.predict(NEW)) < 0.7 * cost(fitted("probability").predict(NEW))
    model.save(tmp_path / "model")
    assert load_model(tmp_path / "model").predict(NEW).tolist() == model.predict(NEW).tolist()


def test_a_wanted_recall_is_reached_and_can_be_changed_without_a_fit():
    model = classifier(recall={"ill": 0.9}).fit(X, y)
    assert recall(model) == pytest.approx(0.9, abs=0.07)
    assert recall(model.choose_threshold(recall=0.5)) == pytest.approx(0.5, abs=0.12)
    assert model.get_params()["recall"] == 0.5
    assert model.choose_threshold().threshold_ is None
    assert recall(model) == recall(fitted("probability"))


def test_among_three_classes_one_gets_its_recall():
    grades = np.digitize(RISK, [-1.5, 2.5])
    model = classifier(recall={1: 0.95}).fit(X, grades[:200])
    assert np.mean(model.predict(NEW[grades[200:] == 1]) == 1) == pytest.approx(0.95, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {"sick": 2}}, r"names 'sick', and the classes are \['fit', 'ill'\]"),
        ({"costs": {"ill": 0}}, "Each of the costs"),
        ({"recall": 90}, "at most 1; got 90"),
        ({"recall": {"ill": 0.9, "fit": 0.9}}, "must name one class"),
        ({"recall": 0.9, "costs": {"ill": 2}}, "give one of them"),
    ],
)
def test_a_threshold_that_means_nothing_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        classifier(**options).fit(X, y)


def test_a_threshold_needs_probabilities():
    with pytest.raises(ValueError, match="probability=True"):
        fitted("margin").choose_threshold(recall=0.9)


@pytest.mark.parametrize("kind", ["margin", "probability"])
def test_scikit_learn_s_own_tools_work(kind):
    usual, frozen = recall(fitted(kind)), FrozenEstimator(fitted(kind))
    low = -0.5 if kind == "margin" else 0.1
    assert recall(FixedThresholdClassifier(frozen, threshold=low).fit(X, y)) > usual + 0.1
    quick = classifier(probability=kind == "probability").set_params(n_trials=8)
    assert recall(TunedThresholdClassifierCV(quick, cv=2, thresholds=20).fit(X, y)) > usual
    calibrated = CalibratedClassifierCV(frozen, cv=2).fit(NEW[:300], Y_NEW[:300])
    assert calibrated.predict_proba(NEW)[:, 1].mean() == pytest.approx(0.22, abs=0.05)


@pytest.mark.parametrize("kind", ["value", "probability", "margin"])
def test_contributions_sum_to_the_prediction_and_name_its_cause(kind, tmp_path):
    model, rows = fitted(kind), NEW[:2].assign(dose=[2.0, -2.0])
    found = model.explain(rows)
    assert (found.quantity, found.columns) == (kind, list(TABLE))
    assert found.predictions.tolist() == model.predict(rows).tolist()
    expected = {
        "value": lambda: model.predict(rows),
        "probability": lambda: model.predict_proba(rows).max(axis=1),
        "margin": lambda: np.abs(model.decision_function(rows)),
    }[kind]()
    assert found.baseline + found.contributions.sum(axis=1) == pytest.approx(expected)
    assert found.to_frame().abs().idxmax(axis=1).tolist() == ["dose", "dose"]
    model.save(tmp_path / "model")
    again = load_model(tmp_path / "model").explain(rows)
    assert again.to_frame()[found.columns].to_numpy() == pytest.approx(found.contributions)


@given(st.integers(0, 10_000))
def test_shapley_values_are_exact_where_columns_act_in_pairs(seed):
    row, background = np.split(np.random.default_rng(seed).normal(size=(6, 5)), [1])

    def outputs(rows):
        return (rows[:, 0] * rows[:, 1] + rows[:, 2] - 2 * rows[:, 3])[:, None]

    _, found = shapley_values(outputs, row, np.zeros(1, int), background, np.array([0, 1, 2, 2, 3]))
    moves, middles = row - background, (row + background) / 2
    pair = (moves[:, :2] * middles[:, 1::-1]).mean(axis=0)
    assert found[0] == pytest.approx([*pair, moves.mean(axis=0)[2:4] @ [1, -2], 0], abs=1e-12)


CELLS = {
    "dose": st.floats(-2, 2) | st.sampled_from([1, "0.25", None, np.float32(0.5), "NA"]),
    "age": st.integers(30, 70) | st.sampled_from([np.nan, pd.NA, "41", ""]),
    "ward": st.sampled_from(["east", " West", "north", None, np.nan]),
    "seen": st.sampled_from([TABLE["seen"][0], TABLE["seen"][1].date(), "2020-01-03", pd.NaT]),
}


@pytest.mark.filterwarnings("ignore::optuna_swarm.tabular.TableWarning")
@given(st.fixed_dictionaries(CELLS))
def test_one_row_as_a_dict_is_predicted_as_in_a_frame(row):
    model, table = fitted("value"), pd.DataFrame([row, row])
    assert model.predict(row) == pytest.approx(model.predict(table)[:1])
    assert model.predict([row, row]) == pytest.approx(model.predict(table))


def test_a_dict_that_lacks_a_column_is_refused():
    numeric = SwarmSVR(n_trials=1).fit(X[["dose"]].assign(twice=2 * X["dose"]), RISK[:200])
    for model in (fitted("value"), numeric):
        with pytest.raises(ValueError, match=r"lacks .*'(age|twice)'"):
            model.predict({"dose": 1.0})


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_widen_with_a_skewed_target_and_keep_its_sign(sign):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2300, 2))
    level = 6 + inputs @ [0.9, 0.4]
    claims = sign * np.exp(level + rng.normal(0, 0.4, 2300))
    model = SwarmSVR(random_state=0).fit(inputs[:300], claims[:300])
    bounds = model.predict_interval(inputs[300:])
    inside = (bounds[:, 0] <= claims[300:]) & (claims[300:] <= bounds[:, 1])
    fifths = np.array_split(inside[np.argsort(model.predict(inputs[300:]))], 5)
    assert 0.85 < inside.mean() < 0.96
    assert min(map(np.mean, fifths)) > 0.8
    assert sign < 0 or bounds.min() > 0


def test_intervals_follow_an_input_that_moves_only_the_noise():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=2400), rng.integers(2, size=2400)])
    target = inputs[:, 0] + (0.1 + inputs[:, 1]) * rng.normal(size=2400)
    model = KernelSVR(C=10.0, gamma=0.02).fit(inputs[:400], target[:400])
    low, high = model.predict_interval(inputs[400:]).T
    inside, is_noisy = (low <= target[400:]) & (target[400:] <= high), inputs[400:, 1] > 0
    assert [inside[is_noisy].mean(), inside[~is_noisy].mean()] == pytest.approx([0.9] * 2, abs=0.06)


def test_even_noise_seldom_gets_uneven_intervals():
    draws = (np.random.default_rng(seed).normal(size=(300, 6)) for seed in range(20))
    found = [Intervals.fit(d[:, 2:], d[:, 0], d[:, 0] + d[:, 1], np.ones(300), 1.0) for d in draws]
    assert sum(bool(intervals.curves) for intervals in found) <= 3
