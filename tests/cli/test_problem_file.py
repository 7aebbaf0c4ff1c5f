"""The problem file: what it means, and the one line that names each mistake."""

import os
import re
from pathlib import Path

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_swarm import Mixture
from optuna_swarm.cli.errors import UserError
from optuna_swarm.cli.problem_file import load_problem

REFERENCE = Path(__file__).parents[2] / "docs/reference/problem-file.md"
START = 'minimize = "y"\n[parameters]\n'
AB = START + "a = { low = 0, high = 0.4 }\nb = { low = 0, high = 0.4 }\n"


def load(text, *given):
    Path("p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_problem("p.toml", given)


def test_the_file_in_the_reference():
    text = re.search(r"(?s)```toml\n(.*?)```", REFERENCE.read_text("utf-8"))[1]
    problem = load("\ufeff" + text.replace("\n", "\r\n"), "humidity=55")
    assert problem.space == {
        "thickness": FloatDistribution(0.4, 3),
        "fins": IntDistribution(6, 40),
        "rate": FloatDistribution(1e-4, 1, log=True),
        "heat": FloatDistribution(30, 120, step=5),
        "metal": CategoricalDistribution(["aluminium", "copper"]),
        "humidity": FloatDistribution(20, 80),
        "sand": FloatDistribution(0, 0.6),
        "clay": FloatDistribution(0, 1),
        "silt": FloatDistribution(0.1, 1),
    }
    assert problem.directions == {"mass": "minimize"}
    assert problem.given == {"humidity": 55}
    assert problem.mixtures == [Mixture(["sand", "clay", "silt"], 1)]
    assert problem.constraints({"mass": 1, "temperature": 72}) == [2]


def test_several_objectives_and_limits_on_both_sides():
    text = 'maximize = ["p", "q"]\n' + AB + "[limits]\nq = { min = 1, max = 3 }\nr = { min = 0 }"
    problem = load(text)
    assert problem.directions == {"y": "minimize", "p": "maximize", "q": "maximize"}
    assert problem.results == ["y", "p", "q", "r"]
    assert problem.constraints({"q": 0, "r": 5}) == [-3, 1, -5]


def test_steps_end_within_the_range_and_have_no_rounding_errors():
    problem = load(START + "x = { low = -0.3, high = 0.45, step = 0.1 }")
    assert problem.space["x"].high == 0.4
    tidied = [problem.tidy({"x": -0.3 + 0.1 * i})["x"] for i in range(8)]
    assert tidied == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("minimize = ", "line 1|end of document"),
        (b"# caf\xe9", "not UTF-8"),
        ('minimise = "y"', "unknown key 'minimise'; did you mean 'minimize'"),
        ('minimize = "y"', r"\[parameters\]: there is none"),
        ("[parameters]\nx = { low = 0, high = 1 }", "no objective"),
        ('[parameters]\nx = { low = 0, high = 1 }\nminimize = "y"', "minimize belongs at the top"),
        ("maximize = 3\n" + AB, "maximize takes a name"),
        ('maximize = "y"\n' + AB, "'y' is an objective twice"),
        ('maximize = "a"\n' + AB, "'a' is a parameter"),
        (START + "x = [0, 1]", "'x'.*not a table"),
        (START + "x = { low = 0, hihg = 1 }", "'x': unknown key 'hihg'"),
        (START + "x = { low = 0 }", "'x': high is missing"),
        (START + "x = { low = 3, high = 1 }", r"'x': low \(3\) is above high \(1\)"),
        (START + 'x = { low = "0", high = 1 }', "low must be a finite number"),
        (START + "x = { low = false, high = 1 }", "low must be a finite number"),
        (START + "x = { low = nan, high = 1 }", "low must be a finite number"),
        (START + "x = { low = 0, high = inf }", "high must be a finite number"),
        (START + "x = { low = 0, high = 1, log = true }", "log needs a low above 0"),
        (START + 'x = { low = 1, high = 2, log = "yes" }', "log must be true or false"),
        (START + "x = { low = 1, high = 9, log = true, step = 1 }", "log does not go with step"),
        (START + "x = { low = 0, high = 1, step = 0 }", "step must be above 0"),
        (START + "x = { low = 0, high = 1, step = 2 }", "fit into the range"),
        (START + 'x = { low = 0.5, high = 3, type = "int" }', "low must be a whole number"),
        (START + 'x = { low = 0, high = 3, type = "integer" }', "type must be"),
        (START + "x = { choices = [] }", "not empty"),
        (START + 'x = { choices = "ab" }', "must be a list"),
        (START + "x = { choices = [[1, 2]] }", "a choice is a text"),
        (START + 'x = { choices = [1, "1"] }', "comes twice"),
        (START + "x = { choices = [1, 2], low = 0 }", "do not go with low"),
        (AB + "[limits]\nt = { maximum = 1 }", "'t': unknown key 'maximum'"),
        (AB + "[limits]\nt = {}", "'t': it needs min, max or both"),
        (AB + "[limits]\nt = { min = 2, max = 1 }", r"min \(2\) is above max"),
        (AB + "[limits]\na = { max = 1 }", "'a' is a parameter"),
        (AB + '[mixtures]\nnames = ["a", "b"]', "double brackets"),
        (AB + '[[mixtures]]\nnames = ["a", "c"]', "mixture 1: 'c' is not in"),
        (AB + '[[mixtures]]\nnames = ["a", "b"]\nsum = 1', "mixture 1: unknown key 'sum'"),
        (AB + '[[mixtures]]\nnames = ["a", "b"]', "'a', 'b' cannot be met"),
        (AB + '[[mixtures]]\nnames = ["a", "b"]\ntotal = 0.5\nat_most = 1', "cannot be met"),
        (AB + '[[mixtures]]\nnames = ["a", "b"]\ntotal = 0.5\nat_most = 0', "at_most"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(UserError, match=f"^p.toml: .*(?:{words})"):
        load(text)


@pytest.mark.parametrize("rest", [["run", "--", "touch", "ran"], ["suggest", "s.csv", "--append"]])
def test_a_mistake_is_one_line_before_anything_runs(refusal, rest):
    assert "p.toml: No such file" in refusal(rest[0], "p.toml", *rest[1:])
    Path("p.toml").write_text(START + "x = { low = 3, high = 1 }")
    assert "is above high" in refusal(rest[0], "p.toml", *rest[1:])
    assert os.listdir() == ["p.toml"]


GIVEN = (
    AB
    + "h = { low = 0, high = 9, step = 3, given = true }\nc = { choices = [1, 'u'], given = true }"
)


def test_given_values_have_their_types_and_need_not_be_on_a_step():
    assert load(GIVEN, "h=4.5", "c=1.0").given == {"h": 4.5, "c": 1}
    assert load(GIVEN, "c=u", "h=0").given == {"h": 0, "c": "u"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["c=u"], "pass --given h=VALUE"),
        (["h=10"], "h=10: it must be a number from 0 to 9"),
        (["h=wet"], "must be a number"),
        (["c=v"], "the choices are 1, u"),
        (["a=0.1"], "has given = true"),
        (["h=1", "h=2"], "given twice"),
    ],
)
def test_a_wrong_given_value_is_named(given, words):
    with pytest.raises(UserError, match=words):
        load(GIVEN, *given)


def test_the_help_leads_with_your_own_problem(command):
    text = " ".join(command("--help").out.split())
    assert text.index("your own program") < text.index("support vector")
    assert text.index(" run Optimise") < text.index(" suggest Plan") < text.index(" tune Tune")
