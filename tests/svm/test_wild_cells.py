"""Typing errors and codes for a missing value, in training and in new rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.svm.errors import OutOfRangeWarning, WildCellWarning
from tests.svm.problems import blobs

pytestmark = pytest.mark.filterwarnings("error::optuna_swarm.svm.errors.SVMWarning")

seeds = st.integers(0, 10_000)
NUMBERS, LABELS = blobs(1100, classes=3)
FRAME = pd.DataFrame(NUMBERS + 40, columns=["length", "depth", "mass"])
X, y, TEST = FRAME[:100], LABELS[:100], (FRAME[100:], LABELS[100:])


@pytest.fixture(scope="module")
def clean():
    return SwarmSVC(random_state=0).fit(X, y)


@given(seeds, st.integers(20, 300), st.sampled_from([-999.0, 9999.0, 400.0, 4e4, -4e9]))
def test_one_wild_cell_is_found_and_no_other(seed, n, value):
    rng = np.random.default_rng(seed)
    cells, row = rng.normal(40, 3, size=(n, 2)), rng.integers(n)
    cells[row, 1] = value
    ranges = Ranges.learn(cells)
    assert np.argwhere(ranges.outliers(cells)).tolist() == [[row, 1]]
    assert np.ptp(ranges.replace_outliers(cells)) < 30


@given(arrays(float, (12, 2), elements=st.floats(-1e12, 1e12) | st.sampled_from([-999.0, np.nan])))
def test_taming_changes_only_wild_cells_and_survives_storage(cells):
    ranges = Ranges.learn(cells)
    tamed, wild = ranges.replace_outliers(cells), ranges.outliers(cells)
    np.testing.assert_array_equal(tamed[~wild], cells[~wild])
    np.testing.assert_array_equal(Ranges.from_json(ranges.to_json()).replace_outliers(cells), tamed)
    assert np.isfinite(tamed[wild]).all()
    assert not (ranges.mistaken(cells) & ~wild).any()


def test_rare_flags_and_long_tails_keep_their_meaning():
    rng = np.random.default_rng(0)
    cells = np.column_stack([np.arange(200) == 7, rng.lognormal(0, 1.5, 200), rng.normal(size=200)])
    cells[:6, 2] += 500  # A rare kind of row.
    tamed = Ranges.learn(cells).replace_outliers(cells)
    assert tamed[:, 0].tolist() == cells[:, 0].tolist()
    assert tamed[:, 1].argmax() == cells[:, 1].argmax()
    assert tamed[:6, 2].min() > tamed[6:, 2].max()


@pytest.mark.parametrize("value", [37800.0, -999.0])
def test_a_wild_cell_is_named_and_costs_at_most_a_point(clean, value):
    spoilt = X.copy()
    spoilt.loc[17, "length"] = value
    with pytest.warns(WildCellWarning, match=f"'length' has {value:g} at position 17"):
        model = SwarmSVC(random_state=0).fit(spoilt, y)
    assert model.score(*TEST) > clean.score(*TEST) - 0.01


def test_a_wild_target_is_named_and_left_out():
    values = X["mass"].to_numpy() + np.random.default_rng(0).normal(0, 0.1, 100)
    values[5] = -999
    with pytest.warns(WildCellWarning, match="'y' has -999 at position 5"):
        model = SwarmSVR(n_trials=12, random_state=0).fit(X, values)
    assert model.score(TEST[0], TEST[0]["mass"]) > 0.9


def test_another_unit_gets_a_warning_that_names_the_column(clean):
    with pytest.warns(OutOfRangeWarning, match="'mass' is around 0.04") as said:
        clean.predict(TEST[0].assign(mass=TEST[0]["mass"] / 1000))
    assert "length" not in str(said[0].message)
    assert said[0].filename == __file__


def test_a_larger_unit_shows_even_where_the_range_begins_at_zero():
    incomes = np.random.default_rng(0).exponential(30_000, size=(200, 1))
    ranges = Ranges.learn(incomes[:150])
    assert ranges.shifted(incomes[150:] / 1000).tolist() == [0]
    assert (
        ranges.shifted(incomes[150:]).tolist() == ranges.shifted(np.zeros((50, 1))).tolist() == []
    )


def test_a_wild_cell_in_a_new_row_is_named_and_the_other_cells_decide(clean):
    row = X[:1].assign(depth=X["depth"].median())
    with pytest.warns(OutOfRangeWarning, match="'depth' has -999 at position 0"):
        found = clean.decision_function(row.assign(depth=-999))
    assert found == pytest.approx(clean.decision_function(row), abs=0.05)


def test_the_inner_model_warns_of_rows_that_were_not_scaled(clean):
    with pytest.warns(OutOfRangeWarning, match="scaled as the training rows"):
        clean.best_estimator_.predict(X.to_numpy())


def test_one_extreme_target_does_not_decide_the_ranking():
    rng = np.random.default_rng(0)
    inputs = rng.exponential(size=(100, 3))
    target = inputs[:, 0] + rng.normal(0, 0.3, 100)
    inputs[7, 2], target[7] = 8.0, target.max() * 4
    with pytest.warns(UserWarning, match=f"{target[7]:g}, outweighs"):
        model = SwarmSVR(random_state=0).fit(inputs, target)
    assert model.feature_importances_[0] > 0.9
    assert len(model.best_estimator_.seen_rows()) == 100
