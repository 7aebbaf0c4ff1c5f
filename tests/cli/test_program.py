"""One run of a program: its arguments, its input, its output and its processes."""

import json
import os
import time
import tracemalloc
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.cli.errors import UserError
from optuna_swarm.cli.program import INTERRUPTED, Call, parse_results, run_program

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")


def call(*command, params=None, timeout=None):
    return Call(command, params or {"x": 0.5}, 7, ["y"], timeout, os.getcwd())


def sh(script, is_stopped=lambda: False, **options):
    return run_program(call("sh", "-c", script, **options), is_stopped)


def assert_ended(pids):
    def is_alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert pids
    assert not any(map(is_alive, pids))


def test_only_known_names_in_braces_are_filled_in_and_only_once():
    params = {"x": 1e-7, "n": 3, "a.b c": "{x}", "on": True}
    arguments = ["{x}", "run{trial}/{n}{n}", '{"n": {n}}', "{print $1} {} {", "{a.b c}", "{on}"]
    filled = ["1e-07", "run7/33", '{"n": 3}', "{print $1} {} {", "{x}", "true"]
    assert call(*arguments, params=params).arguments() == filled


def test_there_is_no_shell_and_the_input_has_the_parameters():
    params = {"c": "a b; touch mark $(touch mark) é"}
    script = 'printf %s "$1" > argument; cat > input; echo 1'
    assert run_program(call("sh", "-c", script, "sh", "{c}", params=params), bool).results == {
        "y": 1
    }
    assert Path("argument").read_text("utf-8") == params["c"]
    assert json.loads(Path("input").read_text()) == params
    assert not Path("mark").exists()


def test_a_program_need_not_read_its_input():
    assert sh("echo 2", params={"c": "x" * 500_000}).results == {"y": 2}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("  3 ", 3),
        ("  1.0D+03", 1000),
        ("-.25d0", -0.25),
        ("+5.", 5),
        ("0.1500+101", 1.5e100),
        ('{"y": 1.5D-01, "file": "run007 nan"}', 0.15),
        ('{"y":.5, "other": -nan, "list": [1, 2]}', 0.5),
    ],
)
def test_numbers_as_c_and_fortran_write_them(line, value):
    assert parse_results(line, ["y"]) == {"y": value}


NAMES = st.lists(st.sampled_from(["y", "é", "1d3", "nan", '"', "\\", " "])).map("".join)


@given(st.dictionaries(NAMES, st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_json_is_read_to_the_last_digit(results):
    assert parse_results(json.dumps(results), list(results)[:1]) == results


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *[(line, "not a finite number") for line in ("NaN", "-inf", "1e999", '{"y": null}')],
        *[(line, "not a finite number") for line in ('{"y": "1"}', '{"y": true}', '{"y": [1]}')],
        *[(line, "not a number, or a JSON") for line in ("y = 3", "1,5", "1 2", "[1]", "true")],
        *[(line, "not a number, or a JSON") for line in ("2026-101", "*****", "{'y': 1}")],
        pytest.param("[" * 100_000, "not a number, or a JSON", id="nested"),
        ('{"z": 1}', "lack 'y'"),
    ],
)
def test_an_unusable_line_is_named(line, words):
    with pytest.raises(ValueError, match=words):
        parse_results(line, ["y"])


def test_a_number_is_not_enough_for_two_results():
    with pytest.raises(ValueError, match=r'not a JSON object such as \{"y": 1.5, "t": 1.5\}'):
        parse_results("3", ["y", "t"])


@pytest.mark.parametrize(
    "script",
    [
        r"printf '\377\376 caf\351\n1\n4\r\n\n  \n'",
        r"printf '10%%\r90%%\r4'; echo 5 >&2",
        r"printf '\357\273\2774'",
    ],
)
def test_the_last_line_of_untidy_output(script):
    assert sh(script).results == {"y": 4}


@pytest.mark.parametrize(
    ("script", "failure", "stdout", "stderr"),
    [
        ("echo 1; echo bad mesh >&2; exit 3", "it exited with status 3", "1", "bad mesh"),
        ("echo 1; kill -KILL $$", "it was ended by signal 9", "1", ""),
        ("echo 1 >&2", "it printed nothing to standard output", "", "1"),
        ("echo 1; echo done", "its last line is not a number", "1\ndone", ""),
    ],
)
def test_a_failure_keeps_the_end_of_the_output(script, failure, stdout, stderr):
    outcome = sh(script)
    assert outcome.failure.startswith(failure)
    assert (outcome.results, outcome.stdout, outcome.stderr) == ({}, stdout, stderr)


def test_output_of_any_length_costs_little_memory():
    flood = "head -c 40000000 /dev/zero"
    tracemalloc.start()
    try:
        assert sh(f"{flood} >&2; {flood}; echo; echo 6").results == {"y": 6}
        endless = sh("head -c 3000000 /dev/zero | tr '\\0' 0; echo 1")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000
    assert endless.failure == "its last line is longer than 1 MB"
    assert endless.stdout == "0" * 1999 + "1"


def test_a_program_that_cannot_be_started():
    Path("solver.sh").write_text("#!/bin/sh\necho 1")
    for program, words in [
        ("./absent", "No such file"),
        ("./solver.sh", "Permission denied"),
        ("solver.sh", r"write \./ before"),
        ("sh solver.sh", "there is no shell"),
    ]:
        with pytest.raises(UserError, match=f"cannot start '{program}'.*{words}"):
            run_program(call(program), bool)


@pytest.mark.slow
def test_a_timeout_ends_a_program_that_never_stops_printing():
    assert sh("yes", timeout=0.3).failure == "it ran for more than 0.3 seconds"


@pytest.mark.slow
def test_a_stop_ends_all_children_even_deaf_ones_and_those_of_another_session():
    script = """trap '' TERM
    (sleep 600 & echo $! >> pids)
    setsid sleep 600 & echo $! $$ >> pids
    touch ready; wait"""
    assert sh(script, Path("ready").exists).failure == INTERRUPTED
    assert_ended(Path("pids").read_text().split())


@pytest.mark.slow
def test_a_child_that_holds_the_pipe_does_not_hold_up_the_trial():
    assert sh("sleep 600 & echo $! > pids; echo 8").results == {"y": 8}
    assert_ended(Path("pids").read_text().split())
