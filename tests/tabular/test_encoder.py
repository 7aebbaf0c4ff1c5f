"""``TableEncoder`` on frames and matrices."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from pyarrow import parquet
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from optuna_swarm.tabular import (
    CellError,
    ColumnError,
    Option,
    TableEncoder,
    TableWarning,
    read_table,
)

COLUMNS = {
    "mass": [1.0, None, 3.0, 8.0, 3.0, 3.0],
    "sex": ["F", "m", None, "M", "f", "F"],
    "ill": [True, False, True, None, False, False],
    "visits": [0, 2, 0, 2, 0, 2],
}
FRAME = pd.DataFrame(COLUMNS)


@pytest.mark.filterwarnings("ignore::optuna_swarm.tabular.TableWarning")
def test_scikit_learns_checks():
    results = check_estimator(TableEncoder(), on_skip=None)  # It raises if one fails.
    assert sum(result["status"] == "passed" for result in results) > 30


def test_numbers_are_filled_and_scaled_and_categories_get_an_output_each():
    out = TableEncoder().set_output(transform="pandas").fit_transform(FRAME)
    filled = FRAME["mass"].fillna(3.0)
    np.testing.assert_allclose(out["mass"], (filled - filled.mean()) / filled.std(ddof=0))
    assert out["visits"].tolist() == [-1, 1] * 3
    assert out["sex=f"].tolist() == [1, 0, 0, 0, 1, 1]
    assert out["sex=(missing)"].tolist() == [0, 0, 1, 0, 0, 0]
    assert TableEncoder().fit(FRAME).input_columns_ == [
        "mass",
        "visits",
        *["sex"] * 3,
        *["ill"] * 3,
    ]


@pytest.mark.parametrize("form", ["polars", "nullable", "category", "reordered", "text", "matrix"])
def test_every_form_of_a_frame_gives_the_same_numbers(form):
    other = {
        "polars": lambda: pytest.importorskip("polars").DataFrame(COLUMNS),
        "nullable": FRAME.convert_dtypes,
        "category": lambda: FRAME.astype({"sex": "category"}),
        "reordered": lambda: FRAME.iloc[:, ::-1].rename(columns=str.upper).assign(more=1),
        "text": lambda: FRAME.astype(str).replace("None", ""),
        "matrix": FRAME.to_numpy,
    }[form]()
    expected = TableEncoder().fit_transform(FRAME)
    if form != "matrix":
        np.testing.assert_array_equal(TableEncoder().fit(FRAME).transform(other), expected)
    if form != "reordered":
        np.testing.assert_array_equal(TableEncoder().fit_transform(other), expected)


def test_it_works_in_a_pipeline_under_pandas_output():
    frame = pd.concat([FRAME] * 5, ignore_index=True)
    with sklearn.config_context(transform_output="pandas"):
        pipeline = make_pipeline(TableEncoder(), LogisticRegression())
        assert cross_val_score(pipeline, frame, frame["visits"], cv=3).min() == 1


def test_columns_that_are_left_out_are_warned_of_in_pythons_words():
    frame = FRAME.assign(day=["31/2/2024", "30/2/2024", "32/2/2024"] * 2)
    with pytest.warns(TableWarning, match="Left out column 'day'.*categorical='day' keeps it"):
        assert "day" not in TableEncoder().fit(frame).kinds_


def test_errors_are_typed_and_name_no_flags():
    encoder = TableEncoder().fit(FRAME)
    with pytest.raises(ColumnError, match="lacks 1 column of the training data: 'sex'"):
        encoder.transform(FRAME.drop(columns="sex"))
    with pytest.raises(CellError, match="row 0, column 'mass': 'heavy'") as caught:
        encoder.transform(FRAME.assign(mass="heavy"))
    assert caught.value.options == [Option("missing", "heavy")]
    assert "--" not in str(caught.value)


def test_a_category_is_found_as_pandas_reads_it():
    encoder = TableEncoder(categorical=["dose"])
    written = pd.DataFrame({"dose": ["1.50", "2.25"] * 3, "pain": ["None", "Mild", "Mild"] * 2})
    read = pd.DataFrame({"dose": [1.5, 2.25] * 3, "pain": [np.nan, "Mild", "Mild"] * 2})
    expected = encoder.fit_transform(written)
    with pytest.warns(TableWarning, match="which pandas reads as one"):
        np.testing.assert_array_equal(encoder.transform(read), expected)


def test_true_and_false_are_numbers_where_numbers_are_asked_for():
    encoder = TableEncoder(numeric="ill")
    expected = encoder.fit_transform(FRAME.astype({"ill": float}))
    for ill in (COLUMNS["ill"], ["TRUE", "FALSE", "true", "", "False", "False"]):
        np.testing.assert_array_equal(encoder.transform(FRAME.assign(ill=ill)), expected)


def test_cells_that_hold_lists_are_text():
    encoder = TableEncoder().fit(FRAME.assign(tags=[[1], [1, 2]] * 3))
    assert encoder.get_feature_names_out()[-2:].tolist() == ["tags=[1, 2]", "tags=[1]"]


def test_a_list_column_that_arrow_holds_can_be_dropped():
    table = pa.table({"x": [0.5, 1.5], "tags": [[1], [2]], "day": [datetime.date(2020, 1, 1)] * 2})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    assert TableEncoder(drop="tags").fit(frame).kinds_ == {"x": "numeric", "day": "date"}


@pytest.mark.parametrize(
    "form", ["polars", "nullable", "records", "text", "csv", "parquet", "decimal"]
)
@pytest.mark.parametrize("chosen", [None, "shop"])
def test_long_identifiers_stay_apart(form, chosen, tmp_path):
    shops = [None] + [10**18 + i % 3 for i in range(12)]
    frame = pd.DataFrame({"x": np.arange(13) ** 0.5, "shop": pd.array(shops, "Int64")})
    if form == "csv":
        frame.to_csv(tmp_path / "t.csv", index=False)
        frame = read_table(tmp_path / "t.csv")
    elif form in ("parquet", "decimal"):
        stored = pa.array(shops).cast(pa.decimal128(38) if form == "decimal" else pa.int64())
        parquet.write_table(pa.table({"x": frame["x"], "shop": stored}), tmp_path / "t.parquet")
        frame = read_table(tmp_path / "t.parquet")
    elif form == "polars":
        frame = pytest.importorskip("polars").DataFrame({"x": frame["x"].tolist(), "shop": shops})
    elif form != "nullable":
        frame = frame.astype("string") if form == "text" else frame.to_dict("records")
    encoder = TableEncoder(categorical=chosen).fit(frame)
    assert encoder.input_columns_.count("shop") == 4
    assert not encoder.inputs_of({"x": 1.0, "shop": 10**18 + 7})[0][0, 1:].any()


def test_what_read_table_was_told_reaches_the_encoder(tmp_path):
    rows = [f"{i + 1};{'aA'[i % 2]};0{i % 9 + 1}/02/2020;{i % 5 - 1},5" for i in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["n;allele;day;dose", *rows]))
    options = {"numeric": "n", "keep_case": True, "date_order": "mdy", "missing": "-1,5"}
    frame = read_table(tmp_path / "t.csv", **options)
    json.dumps(frame.attrs)  # pandas stores them in Parquet files.
    schema = TableEncoder().fit(frame[5:]).schema_
    assert (schema.kinds["n"], schema.keep_case, schema.missing) == ("numeric", True, ["-1,5"])
    assert (schema.dates["day"].order, schema.decimals["dose"]) == ("mdy", ",")


def test_the_attrs_of_other_programs_change_nothing():
    frame = FRAME.copy()
    frame.attrs = {"unit": "kg", "header": {"by": "Ann"}, "schema": 2, "target": ["mass"]}
    np.testing.assert_array_equal(*(TableEncoder().fit_transform(X) for X in (frame, FRAME)))
