import json

from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.labels import format_number, shortened, with_breaks, without_breaks


def test_names_show_each_place_where_they_differ():
    pad = "measured_by_the_lab_" * 3
    names = [f"{pad}{side}_{pad}{day}_{pad}" for side in ("left", "right") for day in (17, 18)]
    labels = shortened(names, 40)
    assert [("left" in label, "17" in label) for label in labels] == [
        (True, True),
        (True, False),
        (False, True),
        (False, False),
    ]
    assert max(map(len, labels)) <= 40


@given(st.lists(st.text("ab体", max_size=30), unique=True))
def test_labels_are_distinct(names):
    assert len(set(shortened(names, 12))) == len(names)


@given(st.floats(1, 9e11), st.sampled_from([".2g", ".6g", ",.4g"]))
def test_large_numbers_are_written_out_with_the_same_digits(value, spec):
    text = format_number(value, spec)
    assert "e" not in text
    assert float(text.replace(",", "")) == float(format(value, spec.lstrip(",")))


@given(st.text('a体🌡 "', max_size=40))
def test_breaks_bound_the_words_and_can_be_undone(name):
    value = {name * 5: [name, 1.5, None]}
    assert max(map(len, json.dumps(with_breaks(value)).split())) <= 70
    assert without_breaks(with_breaks(value)) == value
