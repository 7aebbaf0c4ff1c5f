"""What is made of dates, durations, gaps and many categories."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.tabular import TableEncoder, TableWarning
from optuna_swarm.tabular.encoder import MAX_CATEGORIES
from optuna_swarm.tabular.schema import Schema

DAYS = pd.Series(pd.date_range("2019-11-20", periods=60, freq="13D"))
seeds = st.integers(0, 10_000)


def through_json(encoder):
    stored = json.dumps([encoder.schema_.to_json(), encoder.to_json()], sort_keys=True)
    schema, learnt = json.loads(stored)
    return TableEncoder.from_json(Schema.from_json(schema), learnt)


def shops(seed, n=200):
    rng = np.random.default_rng(seed)
    shop = rng.integers(25, size=n)
    frame = pd.DataFrame({"shop": [f"s{k}" for k in shop], "size": rng.normal(size=n)})
    return frame, rng.normal(0, 3, 25)[shop] + rng.normal(size=n)


@pytest.mark.parametrize(
    "cells",
    [
        DAYS.dt.date,
        DAYS.astype("datetime64[s]"),
        DAYS.astype("category"),
        DAYS.dt.to_period("D"),
        DAYS.dt.tz_localize("UTC"),
        DAYS.dt.strftime("%Y%m%d").astype(int),
        *map(DAYS.dt.strftime, ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y", "%b %d, %Y"]),
        pl.Series(DAYS.dt.date.tolist()),
    ],
    ids=lambda cells: f"{cells.dtype} {cells[0]}",
)
def test_every_form_of_a_date_gives_the_same_inputs(cells):
    frame = (pl if isinstance(cells, pl.Series) else pd).DataFrame({"day": cells})
    encoder = TableEncoder()
    expected = encoder.fit_transform(DAYS.to_frame("day"))
    assert expected.shape == (60, 6)
    np.testing.assert_array_equal(encoder.transform(frame), expected)
    np.testing.assert_array_equal(TableEncoder().fit_transform(frame), expected)


@pytest.mark.parametrize(
    ("step", "uses"),
    [
        ("5min", "trend"),
        ("1h", "trend, time of day"),
        ("7D", "trend, season, day of month"),
        ("19h", "trend, weekday, weekend, time of day"),
    ],
)
def test_only_cycles_that_the_rows_cover_become_inputs(step, uses):
    frame = pd.DataFrame({"at": pd.date_range("2020-03-02", periods=60, freq=step)})
    assert TableEncoder().fit(frame).uses_ == {"at": uses}


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Denver", "Europe/London"])
def test_the_calendar_is_that_of_the_training_rows_zone(zone):
    local, encoder = DAYS.dt.tz_localize(zone), TableEncoder().set_output(transform="pandas")
    found = encoder.fit_transform(local.to_frame("at"))
    assert np.corrcoef(found["at: weekday"], DAYS.dt.day_of_week)[0, 1] == pytest.approx(1)
    assert encoder.transform(local.dt.tz_convert("UTC").to_frame("at")).equals(found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("never", ["0000-00-00", "0001-01-01 00:00:00", "9999-12-31", "12/31/9999"])
def test_a_date_that_stands_for_never_is_a_gap(never):
    frame, rows = DAYS.dt.strftime("%Y-%m-%d").to_frame("day"), np.arange(60)[:, None] % 4 > 0
    found, expected = (TableEncoder().fit_transform(frame.mask(rows, c)) for c in (never, None))
    np.testing.assert_array_equal(found, expected)


def test_a_second_date_gives_its_distance_from_the_first():
    waits = np.arange(60) % 7
    frame = pd.DataFrame({"booked": DAYS, "arrived": DAYS + pd.to_timedelta(waits, "D")})
    found = TableEncoder().set_output(transform="pandas").fit_transform(frame)
    assert np.corrcoef(found["arrived: days from booked"], waits)[0, 1] == pytest.approx(1)


def test_new_rows_read_day_and_month_as_training_did():
    encoder = TableEncoder().fit(DAYS.dt.strftime("%d/%m/%Y").to_frame("day"))
    found, expected = (encoder.transform({"day": day}) for day in ("02/03/2020", "2020-03-02"))
    np.testing.assert_array_equal(found, expected)


def test_a_cell_that_is_no_date_is_named_and_counts_as_missing():
    frame = DAYS.dt.strftime("%Y-%m-%d").to_frame("day")
    encoder, rows = TableEncoder().fit(frame), np.arange(60)[:, None] == 3
    with pytest.warns(TableWarning, match="row 3, column 'day': '2020-02-30' is no date"):
        found = encoder.transform(frame.mask(rows, "2020-02-30"))
    np.testing.assert_array_equal(found, encoder.transform(frame.mask(rows)))


@pytest.mark.parametrize(("gaps", "names"), [(4, ["a"]), (5, ["a", "a=(missing)"])])
def test_several_gaps_get_an_input(gaps, names):
    frame = pd.DataFrame({"a": np.r_[[np.nan] * gaps, np.arange(20) ** 0.5]})
    assert TableEncoder().fit(frame).get_feature_names_out().tolist() == names


@given(seeds, st.sampled_from(["groups", "times", "both"]))
def test_a_mean_target_learns_nothing_from_rows_that_could_vouch(seed, ties):
    frame, y = shops(seed)
    groups = np.arange(200) % 40 if ties in ("groups", "both") else None
    times = np.arange(200) if ties in ("times", "both") else None
    encoder = TableEncoder()
    encoder.fit(frame, y, groups, times)
    assert encoder.get_feature_names_out()[-1] == "shop (mean target)"

    vouching = np.arange(200) == 150
    vouching |= False if groups is None else groups == groups[150]
    vouching |= False if times is None else times > 150
    # The targets are shuffled among such rows, which keeps the whole target's centre and spread.
    frame.loc[vouching & (np.arange(200) % 80 == 30), "shop"] = frame["shop"][150]
    before = encoder.relearn(frame, y, groups=groups, times=times)[1]
    y[vouching] = np.roll(y[vouching], 1)
    after = encoder.relearn(frame, y, groups=groups, times=times)[1]
    assert after[150, -1] == pytest.approx(before[150, -1], abs=1e-8)


def test_a_row_s_mean_target_is_that_of_other_rows():
    frame, y = shops(0)
    frame.loc[7, "shop"], y[7] = "alone", 30.0
    encoder = TableEncoder()
    assert encoder.fit_transform(frame, y)[7, -1] == 0
    assert encoder.transform(frame)[7, -1] > 3


def test_categories_that_say_nothing_get_no_mean_target():
    noises = (np.random.default_rng(seed).normal(size=200) for seed in range(10))
    assert sum(TableEncoder().fit(shops(99)[0], y).has_means for y in noises) <= 1


def test_an_encoding_survives_json_whatever_the_order_of_its_keys():
    frame, y = shops(0, 120)
    frame = frame.assign(day=DAYS, took=DAYS - DAYS[0], size=frame["size"][10:])
    encoder = TableEncoder().fit(frame, np.digitize(y, [-1, 1]))
    again = through_json(encoder)
    assert set(encoder.kinds_.values()) == {"categorical", "numeric", "date", "duration"}
    np.testing.assert_array_equal(again.transform(frame), encoder.transform(frame))


def test_only_the_commonest_categories_get_an_input():
    encoder = TableEncoder(categorical="city")
    rows = pd.DataFrame({"city": [f"c{i}" for i in range(60)] + ["c59"]})
    assert encoder.fit_transform(rows).shape == (61, MAX_CATEGORIES)
    assert "city=c59" in encoder.get_feature_names_out()
    assert "10 rows" in str(encoder.notices_[0])


CELLS = st.tuples(st.floats(-1e9, 1e9) | st.just(np.nan), st.sampled_from(["", "a", "é", "=1"]))


@given(st.lists(CELLS, min_size=1, max_size=8), st.lists(CELLS, min_size=1, max_size=4))
def test_any_numbers_and_categories_survive_json(train, new):
    train, new = (pd.DataFrame(rows, columns=["x", "c"]) for rows in (train, new))
    fitted = TableEncoder(numeric="x", categorical="c")
    fitted.learn(train, None)
    expected = fitted.inputs_of(new)[0]
    np.testing.assert_array_equal(through_json(fitted).inputs_of(new)[0], expected)
    assert np.isfinite(expected).all()
