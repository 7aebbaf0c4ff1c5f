"""Groups, time order, copies and serial numbers: what is noticed, and how the rows are split."""

import numpy as np
import pandas as pd
import pytest

from optuna_swarm.cli.errors import UserError
from optuna_swarm.tabular.checks import about_frame
from tests.cli.support import load, told


def independent(n=120, d=5, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, d)).round(3), columns=list("abcdefghij")[:d])
    return frame.assign(y=np.where(frame["a"] + rng.normal(size=n) > 0, "ill", "well"))


def visits(n_groups=40, size=5, noise=0.5):
    """Several rows of each patient, whose label is a coin flip."""
    rng = np.random.default_rng(1)
    patient = np.repeat(np.arange(n_groups), size)
    X = rng.normal(size=(n_groups, 8))[patient] + noise * rng.normal(size=(len(patient), 8))
    y = rng.permutation(np.arange(n_groups) % 2)[patient]
    return pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y), patient


def saved(frame, name="data.csv", **first):
    pd.concat([pd.DataFrame(first), frame.reset_index(drop=True)], axis=1).to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    ("name", "spell"),
    [("patient_id", int), ("Subject", "S-{:03}".format), ("who", "p{}".format), ("k", lambda i: i)],
)
def test_a_repeated_identifier_is_named_and_group_keeps_its_rows_together(name, spell):
    frame, patient = visits()
    path = saved(frame, **{name: list(map(spell, patient))})
    assert f"Warning: Column {name!r}" in told(load(path))
    assert f"--group {name}" in told(load(path))
    problem = load(path, "--group", name)
    assert name not in problem.schema.kinds
    assert "Warning" not in told(problem)
    assert not {*problem.train.groups} & {*problem.test.groups}
    assert (len(problem.y_train), len(problem.y_test)) == (160, 40)


def test_labels_that_are_random_by_group_are_doubted_and_then_called_guesses(tune):
    frame, patient = visits()
    path = saved(frame, patient=patient)
    fooled = tune(path, "--trials", 8)
    assert fooled["error_estimate"] < 0.25
    assert "new ones may fare far worse" in fooled["told"]
    assert "--group patient" in fooled["doubts"][0]
    honest = tune(path, "--trials", 3, "--group", "patient", "--cross-validate", 3)
    assert 0.3 < honest["error_estimate"] < 0.7
    assert np.ptp(honest["error_interval"]) > 0.2  # as of 40 patients, not of 200 rows
    assert "Verdict: no better than guessing" in honest["told"]
    assert (honest["test_units"], honest["doubts"]) == (40, [])


def test_groups_that_a_test_file_shares_are_named():
    frame, patient = visits()
    train, test = (
        saved(frame[:150], id=patient[:150]),
        saved(frame[148:], "t.csv", id=patient[148:]),
    )
    assert "training rows have too: 29" in told(load(train, "--group", "id", "--test", test))


@pytest.mark.parametrize(("sites", "message"), [(1, "no rows to validate on"), (2, "one group")])
def test_too_few_groups_are_refused(sites, message):
    with pytest.raises(UserError, match=f"--group leaves {message}"):
        load(saved(independent(), site=np.arange(120) % sites), "--group", "site")


def test_a_sorted_design_is_not_taken_for_groups():
    hull, speed = np.divmod(np.arange(280), 14)
    frame = pd.DataFrame({"length": 2 + hull / 7, "speed": speed, "drag": speed**3 + hull / 9})
    assert "Warning" not in told(load(saved(frame)))


def test_the_same_signs_are_found_in_a_frame():
    frame, patient = visits()
    y = frame.pop("y").to_numpy()
    assert about_frame(frame, y, has_groups=False, has_times=False) == []
    (warning,) = about_frame(frame.assign(patient=patient), y, has_groups=False, has_times=False)
    assert "pass groups='patient'" in str(warning)
    assert about_frame(frame.assign(patient=patient), y, has_groups=True, has_times=False) == []
    dated = frame.assign(day=pd.date_range("2020-01-01", periods=len(y)))
    (warning,) = about_frame(dated, y, has_groups=True, has_times=False)
    assert "times='day' tests on the latest rows" in str(warning)
    assert about_frame(dated, y, has_groups=True, has_times=True) == []


@pytest.mark.parametrize("copies", [2, 5])
def test_equal_rows_stay_on_one_side(copies):
    problem = load(saved(pd.concat([independent(60)] * copies)))
    assert not {*map(bytes, problem.X_train)} & {*map(bytes, problem.X_test)}
    assert len(problem.y_test) == 12 * copies


def test_every_row_twice_gives_the_same_model(tune):
    once, test = independent(), saved(independent(seed=1), "test.csv")
    results = [tune(saved(pd.concat([once] * k)), "--test", test, "--trials", 6) for k in (1, 2)]
    assert results[0]["error_estimate"] == pytest.approx(results[1]["error_estimate"], abs=0.02)


@pytest.mark.parametrize(("size", "noise"), [(2, 0.01), (3, 0.05), (8, 0.02)])
def test_near_copies_are_found_and_kept_together(size, noise):
    frame, patient = visits(60, size, noise)
    problem = load(saved(frame))
    assert "have near copies" in told(problem)
    assert problem.data.dependence.groups.tolist() == patient.tolist()


@pytest.mark.parametrize("d", [1, 2, 5, 10])
@pytest.mark.parametrize("seed", range(3))
def test_independent_rows_raise_no_alarm(d, seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=300), "D")
    more = {"age": rng.integers(20, 80, 300), "town": rng.choice(list("ABCDEFGH"), 300)}
    problem = load(saved(independent(300, d, seed), day=days, **more))
    assert "Warning" not in told(problem)
    assert "If the model is for the future, --time day" in told(problem)


@pytest.mark.parametrize("name", ["Sample Number", "serial", "RecordNo", "accession"])
def test_a_serial_number_in_a_file_sorted_by_class_is_left_out_or_flagged(name):
    numbers = 1000 + np.cumsum(np.random.default_rng(0).integers(1, 40, 120))
    problem = load(saved(independent().sort_values("y"), **{name: numbers}))
    assert name not in problem.schema.kinds or "serial number, and follows" in told(problem)


DAYS = pd.date_range("2019-11-20", periods=120, freq="7D")
MONTHS = pd.date_range("2009-11-01", periods=120, freq="MS")


@pytest.mark.parametrize(
    "times",
    [
        *(DAYS.strftime(form) for form in ("%Y-%m-%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y %H:%M")),
        *(DAYS.strftime(form) for form in ("%d %b %Y", "%b %d, %Y", "%Y-%m-%dT%H:%M:%S+01:00")),
        *(MONTHS.strftime(form) for form in ("%Y-%m", "%m/%Y", "%b-%y", "%B %Y")),
        DAYS.strftime("%G-W%V"),
        pd.period_range("1990Q1", periods=120, freq="Q").strftime("Q%q %Y"),
    ],
    ids=lambda times: times[0],
)
def test_dates_are_read_and_time_tests_on_the_latest(times):
    order = np.random.default_rng(0).permutation(120)
    drifting = independent().assign(a=np.arange(120.0), y=np.arange(120) // 15 % 2)
    path = saved(drifting.iloc[order], when=times[order])
    assert load(path).schema.kinds["when"] == "date"
    assert "Warning: Rows that are close in 'when'" in told(load(path))
    problem = load(path, "--time", "when")
    assert problem.X_train[:, 0].max() < problem.X_test[:, 0].min()
    assert len(problem.y_test) == 24


def test_dates_with_two_readings_are_not_guessed():
    days = [f"{1 + i * 7 % 12:02}/{1 + i * 5 % 11:02}/2024" for i in range(120)]
    path = saved(independent(), day=days)
    for flags in ([], ["--time", "day"]):
        with pytest.raises(UserError, match=r"the day or the month first.*--date-order mdy"):
            load(path, *flags)
    assert load(path, "--date-order", "mdy").schema.dates["day"].order == "mdy"


def test_a_held_out_row_can_settle_the_order_of_the_dates():
    days = [f"{month:02}/01/{year}" for year in range(2010, 2020) for month in range(1, 13)]
    problem = load(saved(independent(), day=[*days[:-1], "12/31/2019"]), "--time", "day")
    assert "12/31/2019" not in set(problem.train.X["day"])
    assert problem.schema.dates["day"].order == "mdy"


def test_time_governs_the_search_the_folds_and_compare(tune, command):
    path = saved(independent(), week=np.arange(120) // 2)
    result = tune(path, "--time", "week", "--trials", 3, "--cross-validate", 2, "--model", "m")
    assert (result["time"], result["test_rows"]) == ("week", 72)  # The earliest rows only train.
    assert command("predict", "m", saved(independent(9), "new.csv")).out.count("\n") == 9
    flags = [
        "--time",
        "week",
        "--seeds",
        1,
        "--trials",
        2,
        "--samplers",
        "pso",
        "--storage",
        "c.log",
    ]
    for more in ([], ["--objective", "cv"]):
        out = command("compare", path, *flags, *more).out
        assert "tested on later rows" in " ".join(out.split())
