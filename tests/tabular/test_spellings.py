"""What a cell's text leaves open is decided once, by the training rows."""

import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optuna_swarm.tabular import AmbiguityError, TableEncoder, TableError
from optuna_swarm.tabular.dates import DateForm, to_day

DAYS = pd.Series(pd.date_range("2019-11-20", periods=60, freq="13D"))
MONTHS = pd.Series(pd.date_range("2018-01-01", periods=48, freq="MS"))


def encoded(cells, **options):
    return TableEncoder(**options).fit_transform(pd.DataFrame({"day": cells}))


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%y",
        "%m-%d-%y",
        "%d-%b-%y",
        "%m/%d/%Y %I:%M %p",
        "%Y/%m/%d",
        "%Y-%m-%d %H:%M:%S CET",
        "%a %b %d %H:%M:%S CEST %Y",
        "%a, %d %b %Y %H:%M:%S +0100",
    ],
)
def test_a_spelling_with_one_reading_needs_no_option(form):
    np.testing.assert_array_equal(encoded(DAYS.dt.strftime(form)), encoded(DAYS))


@pytest.mark.parametrize(
    ("days", "form", "order"),
    [(MONTHS, "%m/%d/%Y", "mdy"), (MONTHS, "%d.%m.%Y", "dmy"), (DAYS, "%y-%m-%d", "ymd")],
)
def test_two_readings_stop_the_fit_and_the_option_settles_them(days, form, order):
    frame = days.dt.strftime(form).to_frame("day")
    with pytest.raises(AmbiguityError, match=f"row 1?\\d.*date_order='{order}'") as caught:
        TableEncoder().fit(frame)
    assert f"X.attrs['date_order'] = '{order}'" in str(caught.value.for_fit())
    np.testing.assert_array_equal(encoded(frame["day"], date_order=order), encoded(days))
    frame.attrs["date_order"] = order
    np.testing.assert_array_equal(TableEncoder().fit_transform(frame), encoded(days))


def test_new_dates_in_another_order_are_refused_until_it_is_named():
    encoder = TableEncoder().fit(DAYS.dt.strftime("%d/%m/%Y").to_frame("day"))
    new = DAYS.dt.strftime("%m/%d/%Y").to_frame("day")
    with pytest.raises(AmbiguityError, match="not written as in training"):
        encoder.transform(new)
    new.attrs["date_order"] = "mdy"
    np.testing.assert_array_equal(encoder.transform(new), encoded(DAYS))


@pytest.mark.parametrize(("first", "last"), [(1950, 1999), (1935, 2015), (2019, 2045)])
def test_two_digit_years_are_read_in_one_run(first, last):
    days = pd.Series(pd.to_datetime([f"{year}-01-15" for year in range(first, last + 1)]))
    np.testing.assert_array_equal(encoded(days.dt.strftime("%m/%d/%y")), encoded(days))


def test_years_that_fill_a_century_need_its_first_year():
    days = pd.Series(pd.to_datetime([f"{year}-01-15" for year in range(1925, 2025)]))
    with pytest.raises(AmbiguityError, match="first_year="):
        encoded(days.dt.strftime("%d %b %y"))
    np.testing.assert_array_equal(
        encoded(days.dt.strftime("%d %b %y"), first_year=1925), encoded(days)
    )


@pytest.mark.parametrize(("first_year", "text"), [(1901, "15 Jan 70"), (1902, "Jan 15, 70")])
def test_the_clock_changes_no_date(first_year, text, monkeypatch):
    later = time.struct_time((2060, 7, 9, 0, 0, 0, 0, 1, 0))
    monkeypatch.setattr(time, "localtime", lambda *_: later)
    assert to_day(text, DateForm("", first_year)) == 14


@pytest.mark.parametrize("far", ["12/31/9999", "12/31/2999", "01/13/1600"])
def test_a_far_date_is_ordinary(far):
    frame = pd.DataFrame({"day": [*DAYS.dt.strftime("%m/%d/%Y"), far]})
    for rows in (frame, frame[:-1]):
        encoder = TableEncoder().fit(rows)
        assert encoder.kinds_ == {"day": "date"}
        assert np.isfinite(encoder.transform(frame)).all()


@pytest.mark.parametrize("form", ["pandas", "polars", "text"])
def test_a_model_of_the_winter_keeps_the_summers_calendar(form):
    def rows(start, n):
        days = pd.Series(pd.date_range(start, periods=n, tz="Europe/Berlin"))
        if form == "polars":
            return pl.DataFrame({"day": pl.Series(days.tolist())})
        return (days.astype(str) if form == "text" else days).to_frame("day")

    encoder = TableEncoder().fit(rows("2023-11-01", 140))
    weekend = encoder.get_feature_names_out().tolist().index("day: weekend")
    assert (encoder.transform(rows("2024-04-08", 7))[:, weekend] > 0).tolist() == [0] * 5 + [1] * 2


def numbers(form):
    return [form(1500.25 * i) for i in range(60)]


TRAINED = [
    TableEncoder().fit(pd.DataFrame({"day": days, "mass": masses, "region": ["EU", "NA", ""] * 20}))
    for days, masses in [
        (DAYS, numbers(float)),
        (DAYS.dt.strftime("%m/%d/%y"), numbers("{:,.2f}".format)),
        (DAYS.dt.strftime("%d.%m.%Y"), numbers(lambda mass: f"{mass:.2f}".replace(".", ","))),
        (DAYS.dt.tz_localize("Asia/Tokyo"), numbers(str)),
    ]
]
FORMS = ["%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%Y-%m-%dT%H:%M+02:00", ""]
ROWS = st.fixed_dictionaries(
    {
        "day": st.builds(
            lambda day, form: day.strftime(form),
            st.sampled_from(DAYS.tolist()),
            st.sampled_from(FORMS),
        ),
        "mass": st.sampled_from(["1,234", "1.234", "2,5", "2.5", "1,234.50", "(1.234)", "7", ""]),
        "region": st.sampled_from(["EU", "NA", "eu", "Mars", ""]),
    }
)


@settings(max_examples=40)
@given(st.sampled_from(TRAINED), ROWS, st.lists(ROWS, min_size=2, max_size=2))
def test_a_rows_inputs_never_depend_on_the_other_rows(encoder, row, others):
    found = set()
    for batch in (row, [row], [row, others[0]], [row, others[1]], [row, *others]):
        try:
            found.add(encoder.inputs_of(batch)[0][0].tobytes())
        except TableError as error:
            assert error.options  # noqa: PT017
    assert len(found) <= 1


@pytest.mark.parametrize(("trained", "expected"), [(1, [1234, 1.234]), (2, [1.234, 1234])])
def test_three_digits_after_a_mark_are_read_as_in_training(trained, expected):
    def inputs(mass):
        return TRAINED[trained].inputs_of({"day": None, "mass": mass, "region": "EU"})[0].tolist()

    assert [inputs("1,234"), inputs("1.234")] == [inputs(mass) for mass in expected]
