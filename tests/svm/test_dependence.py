"""No row vouches for a copy of itself, for its group or for its past."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit

from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.near_copies import group_means, near_copies
from optuna_swarm.svm import CVAccuracy, RadiusMarginBound, SwarmSVC, SwarmSVR
from optuna_swarm.svm.errors import LeakWarning, NearCopyWarning, OptionError
from tests.svm.problems import blobs, needle

pytestmark = pytest.mark.filterwarnings("error::optuna_swarm.svm.errors.SVMWarning")

seeds = st.integers(0, 10_000)
ALL_X, ALL_Y = blobs(1080, d=6, spread=3.0)
X, y, TEST = ALL_X[:80], ALL_Y[:80], (ALL_X[80:], ALL_Y[80:])
THRICE = np.repeat(np.arange(80), 3)


def noisy(rows, noise, seed=0):
    return rows + noise * rows.std(axis=0) * np.random.default_rng(seed).normal(size=rows.shape)


@pytest.fixture(scope="module")
def clean():
    return SwarmSVC(random_state=0).fit(X, y)


@given(seeds, st.booleans(), st.booleans(), st.integers(2, 6))
def test_splits_part_copies_groups_and_times(seed, has_groups, has_times, n_folds):
    rng = np.random.default_rng(seed)
    source = rng.integers(90, size=120)
    groups = rng.integers(40, size=120) if has_groups else None
    times = rng.integers(50, size=120) if has_times else None
    dependence = Dependence.of(rng.normal(size=(90, 2))[source], groups, times)
    folds = dependence.folds(n_folds, source % 3, seed)
    for train, test in [*folds, dependence.hold_out(0.25, source % 3, seed)]:
        assert not np.isin(source[train], source[test]).any()
        assert groups is None or not np.isin(groups[train], groups[test]).any()
        assert times is None or times[train].max() < times[test].min()
        assert dependence.leak((train, test)) is None
    tested = np.concatenate([test for _, test in folds])
    assert len(set(tested)) == len(tested)
    assert has_times or len(tested) == 120


def test_every_row_twice_gives_the_model_and_the_score_of_every_row_once(clean):
    twice = SwarmSVC(random_state=0).fit(np.vstack([X, X[::-1]]), np.r_[y, y[::-1]])
    assert twice.best_score_ == pytest.approx(clean.best_score_)
    assert twice.decision_function(TEST[0]) == pytest.approx(clean.decision_function(TEST[0]))


def test_a_weight_counts_as_so_many_copies():
    weights = np.arange(80) % 3
    rows = np.repeat(np.arange(80), weights)
    weighted = SwarmSVC(random_state=0).fit(X, y, sample_weight=weights)
    repeated = SwarmSVC(random_state=0).fit(X[rows], y[rows])
    assert weighted.decision_function(X) == pytest.approx(repeated.decision_function(X))


@pytest.mark.parametrize("options", [{"objective": "cv"}, {"cv": KFold(3)}, {"loss": "hinge"}])
def test_repeated_noise_scores_near_chance_however_it_is_validated(options):
    rows, labels = np.tile(np.arange(40), 3), np.tile(np.arange(40) % 2, 3)
    model = SwarmSVC(n_trials=12, random_state=0, **options).fit(X[rows], labels)
    assert model.best_score_ < 0.75


def test_the_objectives_gain_nothing_from_copies():
    point = {"C": 100.0, "gamma": 10.0}  # A kernel that can only memorise.
    once, thrice = RadiusMarginBound(X, y), RadiusMarginBound(X[THRICE], y[THRICE])
    assert thrice.evaluate(**point).value == pytest.approx(once.evaluate(**point).value)
    assert CVAccuracy(X[THRICE], y[THRICE], cv=3).evaluate(**point).value < 0.75
    apart = CVAccuracy(X[THRICE], y[THRICE], cv=3, equal_rows="apart")
    assert apart.evaluate(**point).value > 0.9


def test_rows_that_are_equal_by_chance_can_still_teach_a_truth_table():
    bits = np.random.default_rng(0).integers(2, size=(80, 3))
    model = SwarmSVC(random_state=0).fit(bits, bits.sum(axis=1) % 2)
    assert model.score(bits, bits.sum(axis=1) % 2) == model.best_score_ == 1


def test_balanced_weights_do_not_give_away_the_row_that_is_left_out():
    noise = np.random.default_rng(0).normal(size=(20, 5))
    folds = CVAccuracy(noise, np.arange(20) % 2, cv=LeaveOneOut(), class_weight="balanced")
    assert folds.evaluate(C=0.03, gamma=1e-4).value < 0.8


@pytest.mark.parametrize("noise", [0.03, 0.3], ids=["merged", "held out"])
def test_replicates_with_groups_cost_little(clean, noise):
    model = SwarmSVC(random_state=0).fit(noisy(X[THRICE], noise), y[THRICE], groups=THRICE)
    assert model.score(*TEST) > clean.score(*TEST) - 0.02
    assert model.best_score_ < clean.score(*TEST) + 0.1
    assert model.n_samples_tuned_ == (80 if noise < 0.1 else 240)


def test_near_copies_are_noticed_and_kept_together(clean):
    rows = noisy(X[THRICE], 0.02)
    with pytest.warns(NearCopyWarning, match="240 of the 240 .* pass groups") as said:
        model = SwarmSVC(random_state=0).fit(rows, y[THRICE])
    assert said[0].filename == __file__
    assert model.score(*TEST) > clean.score(*TEST) - 0.01
    assert model.best_score_ == pytest.approx(clean.best_score_, abs=0.05)
    told = SwarmSVC(n_trials=10, random_state=0).fit(rows, y[THRICE], groups=range(240))
    assert told.n_samples_tuned_ == 240


@given(seeds, st.integers(5, 12), st.integers(2, 5), st.floats(1e-6, 0.02))
def test_near_copies_are_found_and_independent_rows_are_not(seed, d, times, noise):
    rows, source = np.random.default_rng(seed).normal(size=(60, d)), np.tile(np.arange(60), times)
    assert near_copies(rows) is None
    assert near_copies(rows[source]) is None
    assert near_copies(noisy(rows[source], noise, seed + 1)).tolist() == source.tolist()


def test_a_few_close_rows_whose_targets_differ_are_no_copies():
    rows = np.vstack([ALL_X[:200], noisy(ALL_X[:30], 0.01)]) / 3
    assert near_copies(rows, np.r_[ALL_Y[:200], ALL_Y[:30]]) is not None
    assert near_copies(rows, np.r_[ALL_Y[:200], 1 - ALL_Y[:30]]) is None


def test_a_column_that_varies_within_groups_is_never_averaged_away():
    rows, ones = noisy(X[THRICE], 0.01), np.ones(240)
    assert group_means(rows, THRICE, ones) == pytest.approx(X[THRICE], abs=0.1)
    assert group_means(np.column_stack([rows, np.arange(240) % 3]), THRICE, ones) is None


@pytest.mark.parametrize("cv", [None, GroupKFold(4)])
def test_labels_that_are_random_for_each_group_score_near_chance(cv):
    groups = np.repeat(np.arange(50), 3)
    visits = np.column_stack([noisy(X[groups], 0.2), np.arange(150) % 3])
    assert SwarmSVC(cv=cv, random_state=0).fit(visits, groups % 2, groups).best_score_ < 0.7


def test_leaving_one_out_does_not_make_noise_look_worse_than_chance():
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(size=(40, 5))
        model = SwarmSVC(kernel="rbf", random_state=0).fit(noise, np.arange(40) % 2)
        assert 0.5 <= model.best_score_ <= 0.75


def test_values_that_are_random_for_each_group_score_near_zero():
    groups, values = np.repeat(np.arange(50), 3), np.random.default_rng(1).normal(size=50)
    model = SwarmSVR(random_state=0).fit(noisy(X[groups], 0.2), values[groups], groups)
    assert model.best_score_ < 0.25


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_groups_govern_the_widths(kernel):
    inputs, labels = needle(1120, noise=3)
    groups = np.arange(120) // 2
    badge = np.random.default_rng(1).normal(size=1120)
    badge[:120] = badge[groups]
    inputs = np.column_stack([inputs, badge])
    model = SwarmSVC(kernel=kernel, random_state=0).fit(inputs[:120], labels[:120], groups=groups)
    assert model.study_.metric_names == ["leave-one-out error"]
    assert model.feature_importances_[:2].sum() > 0.7
    assert model.score(inputs[120:], labels[120:]) > 0.85


def test_among_few_groups_the_members_find_the_feature_that_matters():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(540), 4)
    subjects = rng.normal(size=(540, 10))
    visits = np.exp(subjects[groups] + 0.3 * rng.normal(size=(2160, 10)))
    labels = (subjects[:, 0] > 0)[groups]
    model, plain = (
        SwarmSVC(kernel=kernel, random_state=0).fit(visits[:160], labels[:160], groups[:160])
        for kernel in ("auto", "rbf")
    )
    assert not any(member.is_svm for member in model.members_)
    assert model.members_[0].gamma.argmax() == model.feature_importances_.argmax() == 0
    assert model.result_study_.user_attrs["relevances"]["x0"] == model.feature_importances_[0]
    assert model.score(visits[160:], labels[160:]) > plain.score(visits[160:], labels[160:])


@pytest.mark.parametrize("how", ["times", "column", "splitter"])
def test_time_order_stops_neighbours_from_vouching(how):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(150, 3)).cumsum(axis=0), columns=list("abc"))
    labels, days = np.arange(150) // 4 % 2, pd.date_range("2020-01-01", periods=150)
    order = np.arange(150) if how == "splitter" else rng.permutation(150)
    frame = frame.assign(day=days) if how == "column" else frame
    model = SwarmSVC(cv=TimeSeriesSplit() if how == "splitter" else None, random_state=0)
    times = {"times": days[order], "column": "day", "splitter": None}[how]
    model.fit(frame.iloc[order], labels[order], times=times)
    assert model.study_.metric_names == ["leave-one-out error"]
    assert model.best_score_ < 0.65
    assert len(model.predict(frame[["a", "b", "c"]])) == 150


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(("tie", "message"), [("groups", "one group"), ("times", "later")])
def test_folds_that_ignore_groups_or_times_get_a_warning(tie, message):
    with pytest.warns(LeakWarning, match=message):
        SwarmSVC(cv=KFold(2), n_trials=2).fit(X, y, **{tie: np.arange(80) % 10})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"groups": np.zeros(80)}, OptionError, "several groups"),
        ({"times": np.zeros(80)}, OptionError, "several times"),
        ({"groups": "patient"}, OptionError, "must name one column"),
        ({"groups": [*"ab" * 39, None, "a"]}, ValueError, "no value .* position 78"),
        ({"times": ["1/2/2020"] * 80}, ValueError, "2020-12-31"),
        ({"sample_weight": -np.ones(80)}, ValueError, "not negative"),
    ],
)
def test_bad_groups_times_and_weights_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        SwarmSVC().fit(X, y, **arguments)
