import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.report.comparison.spread import describe, verdict


def test_describe():
    assert describe([3, 1, math.nan, 10], ".0f") == "3 (1 to 10)"
    assert describe([0.251, 0.252], ".0%") == "25%"
    assert describe([math.nan], ".0f") == "-"


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], "difference to b is beyond the spread"),
        ([1, 2, 3, 8, 9], [2, 3, 4, 7, 8], "difference to b is within the spread"),
        ([1, 1, 1], [2, 2, 2], "3 seeds are too few"),
        ([1], [2], "one seed shows no spread"),
        ([1, 2, 3], [0, 2 + 1e-12, 9], "a and b share the best median."),
        ([1] * 12, [2] * 12, "difference to b is beyond the spread"),
        ([1, 2, 3, 4, 5], [math.inf] * 5, "difference to b is beyond the spread"),
        ([math.inf], [math.inf], "no sampler has a usable value"),
    ],
)
def test_verdict(a, b, expected):
    assert expected in verdict({"b": b, "a": a}).replace("b and a", "a and b")


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=12), st.randoms())
def test_the_same_results_in_another_order_are_never_set_apart(values, random):
    shuffled = random.sample(values, len(values))
    assert verdict({"a": values, "b": shuffled}) == "a and b share the best median."
