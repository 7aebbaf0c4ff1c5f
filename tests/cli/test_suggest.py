"""``optuna-swarm suggest``: which rows it plans, and what it says."""

import csv
import io
import itertools
import math
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution

from optuna_swarm import Mixture
from optuna_swarm.cli import planning
from optuna_swarm.cli.problem_file import Problem
from optuna_swarm.cli.sheet import Experiment

XY = 'minimize = "loss"\n[parameters]\nx = { low = 0, high = 1 }\ny = { low = 20, high = 80 }\n'
GRID = """maximize = "yield"
[parameters]
n = { low = 1, high = 3, type = "int" }
c = { choices = ["a", "b"] }
"""


def bowl(x, y):
    return (x - 0.3) ** 2 + ((y - 62) / 60) ** 2


def sheet(header, rows):
    return "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)])


def scattered(count):
    rng = np.random.default_rng(0)
    return zip(rng.random(count).round(3), rng.uniform(20, 80, count).round(1), strict=True)


@pytest.fixture
def suggest(command):
    """Run the command on a problem and a sheet. The result has the printed ``rows``."""

    def run(problem, content, *flags):
        Path("p.toml").write_text(problem, "utf-8")
        if content is not None:
            Path("s.csv").write_text(content, "utf-8")
        result = command("suggest", "p.toml", "s.csv", *flags)
        assert result.status == 0, result.err
        assert "Warning" not in result.err
        result.rows = list(csv.DictReader(io.StringIO(result.out)))
        return result

    return run


def test_the_first_rows_are_a_sheet_and_no_file_changes(suggest):
    result = suggest(XY, None, "--rows", 4)
    assert [list(row) for row in result.rows] == [["x", "y", "loss"]] * 4
    assert os.listdir() == ["p.toml"]
    assert suggest(XY, None, "--rows", 4, "--seed", 1).out != result.out
    assert suggest(XY, None, "--rows", 4, "--append").out == result.out == Path("s.csv").read_text()
    later = suggest(XY, None, "--rows", 4)
    assert "0 measured, 0 failed, 4 still running" in later.err
    assert not any(row in result.rows for row in later.rows)
    assert Path("s.csv").read_text() == result.out


def test_it_closes_in_with_rounded_rows_of_which_no_two_look_alike(suggest):
    points = []
    for _ in range(6):
        content = sheet("x,y,loss", [(x, y, bowl(x, y)) for x, y in points])
        rows = suggest(XY, content, "--rows", 5).rows
        assert all(Decimal(row["x"]) % Decimal("0.01") == 0 for row in rows)
        assert all(Decimal(row["y"]) % Decimal("0.5") == 0 for row in rows)
        points += [(float(row["x"]), float(row["y"])) for row in rows]
    assert len(set(points)) == 30
    for a, b in itertools.combinations(points, 2):
        assert max(abs(a[0] - b[0]), abs(a[1] - b[1]) / 60) > 0.00998
    assert min(bowl(*point) for point in points) < 1e-3


def test_rows_that_were_changed_by_hand_count_and_are_named_by_their_rows(suggest):
    problem = XY.replace("high = 80", "high = 80, step = 5")
    rows = [
        (0.5, 50, ""),
        (0.2, 33, 4),
        (1.5, 50, 0.5),
        (0.7, 70, 2),
        (0.7, 70, 2),
        (0.9, 20, "failed"),
    ]
    result = suggest(problem, sheet("Plate 7\nx,y,loss", rows), "--rows", 2)
    assert "4 measured, 1 failed, 1 still running" in result.err
    assert "Row 5 is out of range, with x = 1.5" in result.err
    assert (
        "The best so far is row 6:\n  setting: x = 0.7, y = 70\n  results: loss = 2" in result.err
    )
    assert "exact" in result.err
    assert "rial" not in result.err
    assert all(0 <= float(row["x"]) <= 1 and int(row["y"]) % 5 == 0 for row in result.rows)


def test_it_says_how_sure_it_is_and_what_to_change(suggest):
    rows = [(x, y, (y - 62) ** 2 / 3600 - x) for x, y in [*scattered(24), (1, 60)]]
    told = suggest(XY, sheet("x,y,loss", rows), "--rows", 0).err
    assert "row 26 again" in told
    assert "widen the range" in told


def test_a_sheet_that_is_sorted_by_its_result_is_not_taken_for_a_course_in_time():
    problem = Problem({"x": FloatDistribution(0, 1)}, {"y": "minimize"}, {}, [], {})
    rising = [Experiment(i, {"x": i / 40}, {"y": i // 2}) for i in range(40)]
    ordered = planning.in_order_of_trials(problem, rising)
    assert ordered == planning.in_order_of_trials(problem, rising[::-1])
    assert abs(np.corrcoef([each.row for each in ordered], range(40))[0, 1]) < 0.5
    mixed = [*rising[20:], *rising[:20]]
    assert planning.in_order_of_trials(problem, mixed) == mixed


def test_of_a_long_sheet_the_early_best_rows_still_lead_the_way():
    space = {"x": FloatDistribution(0, 1), "y": FloatDistribution(20, 80)}
    problem = Problem(space, {"gain": "maximize"}, {}, [], {})
    points = sorted(scattered(900), key=lambda point: bowl(*point))
    rows = [
        Experiment(i, {"x": x, "y": y}, {"gain": -bowl(x, y)}) for i, (x, y) in enumerate(points)
    ]
    planned = planning.next_rows(problem, rows, 3, seed=0)
    assert min(bowl(**row) for row in planned) < 0.01
    for row, (x, y) in itertools.product(planned, points):
        assert max(abs(row["x"] - x), abs(row["y"] - y) / 60) > 0.00998


def test_a_space_that_is_exhausted(suggest):
    result = suggest(GRID, "n,c,yield\n1,a,5\n2,a,failed\n3,b,\n", "--rows", 5, "--append")
    assert {(row["n"], row["c"]) for row in result.rows} == {("1", "b"), ("2", "b"), ("3", "a")}
    assert "Only 3 of 5 rows" in result.err
    before = Path("s.csv").read_bytes()
    result = suggest(GRID, None, "--append")
    assert (result.out, Path("s.csv").read_bytes()) == ("n,c,yield\n", before)
    assert "No row is planned" in result.err


def test_given_values_are_kept_and_the_best_setting_for_them_is_named(suggest):
    problem = XY.replace("high = 80", "high = 80, given = true")
    rows = [(x, y, (x - (y - 20) / 60) ** 2) for x, y in scattered(30)]
    result = suggest(problem, sheet("x,y,loss", rows), "--rows", 2, "--given", "y=65.25")
    assert [row["y"] for row in result.rows] == ["65.25"] * 2
    expected = result.err.partition("With y = 65.25")[2].partition("x = ")[2].partition(",")[0]
    assert float(expected) == pytest.approx(0.75, abs=0.1)
    assert min(abs(float(row["x"]) - 0.75) for row in result.rows) < 0.15


def test_a_parameter_that_is_now_held_keeps_its_earlier_rows(suggest):
    problem = XY.replace("low = 20, high = 80", "low = 65, high = 65")
    rows = [(x, y, (x - (y - 20) / 60) ** 2) for x, y in scattered(30)]
    result = suggest(problem, sheet("x,y,loss", rows), "--rows", 2, "--append")
    assert [row["y"] for row in result.rows] == ["65"] * 2
    assert min(abs(float(row["x"]) - 0.75) for row in result.rows) < 0.15


def test_the_best_setting_for_given_values_meets_the_mixture(suggest):
    problem = XY.replace("80", "80, given = true") + "z = { low = 0, high = 1 }\n"
    problem += '[[mixtures]]\nnames = ["x", "z"]'
    rows = [(x, y, round(1 - x, 3), x + y / 60) for x, y in scattered(24)]
    told = suggest(problem, sheet("x,y,z,loss", rows), "--rows", 0, "--given", "y=50").err
    assert "expected to be:\n  setting: x = 0, y = 50, z = 1\n" in told


def test_limits_and_several_objectives(suggest):
    problem = 'maximize = "gain"\n' + XY + "[limits]\ngain = { max = 8 }"
    rows = [(0.1, 30, 1, 1), (0.2, 40, 2, 5), (0.3, 50, 0, 9), (0.4, 60, 3, 4)]
    told = suggest(problem, sheet("x,y,loss,gain", rows)).err
    assert "objective:\n  row 2: loss = 1, gain = 1\n  row 3: loss = 2, gain = 5\n\n" in told
    assert "Nothing meets the limits" in suggest(problem, sheet("x,y,loss,gain", rows[2:3])).err


def test_rows_meet_their_mixture_to_the_last_digit(suggest):
    problem = """maximize = "strength"
    [parameters]
    a = { low = 0, high = 0.6 }
    b = { low = 0, high = 1 }
    c = { low = 0.125, high = 1 }
    d = { low = 0, high = 0.3, step = 0.1 }
    rate = { low = 1e-4, high = 1, log = true }
    [[mixtures]]
    names = ["a", "b", "c", "d"]
    at_most = 2
    """
    lines = [(0.3, 0.3, 0.3, 0.3, 0.1, 0.1)]
    for _ in range(2):
        result = suggest(problem, sheet("a,b,c,d,rate,strength", lines), "--rows", 6)
        assert "Row 2 does not meet its mixture" in result.err
        assert len(result.rows) == 6
        for row in result.rows:
            a, b, c, d, rate = (Decimal(row[name]) for name in [*"abcd", "rate"])
            assert a + b + c + d == 1
            assert sum([a > 0, b > 0, c > 0.125, d > 0]) <= 2
            assert max(len(row[name]) for name in "abcd") <= 5
            assert len(rate.normalize().as_tuple().digits) <= 3
            lines.append((a, b, c, d, rate, a * c))


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 900), st.floats(0, 1)), min_size=2))
def test_rounding_keeps_any_mixture_and_its_ranges(ingredients):
    space, params = {}, {}
    for i, (low, width, share) in enumerate(ingredients):
        space[f"x{i}"] = each = FloatDistribution(low / 1000, (low + width) / 1000)
        params[f"x{i}"] = min(each.low + share * (each.high - each.low), each.high)
    mixture = Mixture(list(space), math.fsum(params.values()))
    problem = Problem(space, {"y": "minimize"}, {}, [mixture], {})
    row = planning.rounded(problem, params)
    assert planning.meets_mixtures(problem, row)
    assert not problem.outside(row)
    assert all(row[name] == each.low for name, each in space.items() if params[name] == each.low)


def test_a_cell_that_cannot_be_read_is_one_line_and_nothing_is_written(refusal):
    Path("p.toml").write_text(XY)
    Path("s.csv").write_text(content := "x,y,loss\n0.1,30,1\n0.2,warm,2\n")
    line = refusal("suggest", "p.toml", "s.csv", "--append", "--report", "r.html")
    assert "s.csv, row 3, column 'y': 'warm'" in line
    assert (Path("s.csv").read_text(), sorted(os.listdir())) == (content, ["p.toml", "s.csv"])


def test_a_report_replaces_only_a_report(suggest, refusal):
    suggest(XY, None, "--report", "r.html")
    suggest(XY, "x,y,loss\n", "--report", "r.html")
    Path("notes.txt").write_text("mine")
    for name in ("s.csv", "p.toml", "notes.txt"):
        assert "would overwrite" in refusal("suggest", "p.toml", "s.csv", "--report", name)
