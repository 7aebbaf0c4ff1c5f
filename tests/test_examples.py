import re
import runpy
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import optuna
import pytest

ROOT = Path(__file__).parent.parent
EXPECTED = {
    "ask_and_tell": r"e-\d\d \{'x': ",
    "boosting_with_pruner": r"^log loss 0\.[01]\d+ .*\n[1-9]\d* of 40 trials were pruned",
    "error_against_size": r"( *\d+ support vectors.*\n){3}",
    "calibrate_ode": r"^uptake = 1\.[34]\d+ \+- 0\.0\d+\nvolume is not determined",
    "constrained_design": r"'wall': 3\.0.*\nlargest constraint: -",
    "dask_cluster": r"^(59|60) distinct points",
    "gradients": r"e-[123]\d$",
    "quick_start": r"'layers': 3, 'activation': 'relu'",
    "ray_tune": r"^best loss 0\.\d+ at ",
    "regression": r"90% intervals cover (8[6-9]|9[0-4])%",
    "several_optima": r"\A(trial .*\n){4}\Z",
    "shared_rdb": r"^30 ",
    "time_budget": r"^log loss 0\.\d+ with ",
}


# The others are spared the start of a Python.
WITH_PROCESSES = ("dask_cluster", "ray_tune", "shared_rdb")


def keep_ray_on_loopback(home, monkeypatch):
    """Without this file Ray asks cloud metadata servers where it runs, statistics or not."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which holds on Linux too


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    if path.stem == "ray_tune":
        if not find_spec("ray"):
            pytest.skip("needs the examples extra")
        keep_ray_on_loopback(tmp_path, monkeypatch)
    if path.stem in WITH_PROCESSES:
        subprocess.run([sys.executable, path], check=True)
    else:
        monkeypatch.setattr(optuna.logging, "set_verbosity", lambda level: None)
        runpy.run_path(str(path), run_name="__main__")
    out, err = capfd.readouterr()
    assert re.search(EXPECTED.get(path.stem, r"\S"), out, re.MULTILINE), out
    assert "Traceback" not in err


@pytest.mark.parametrize(
    ("page", "example"),
    [("program.md", "heat_sink/sink.toml"), ("experiments.md", "reaction/coupling.toml")],
)
def test_an_example_shows_the_command_that_opens_its_guide(page, example):
    def command_in(text):
        return shlex.split(re.search(r"optuna-swarm (.*)", text.replace("\\\n", ""))[1])

    command = command_in((ROOT / "docs/guide" / page).read_text("utf-8").partition("```")[2])
    assert command == command_in((ROOT / "examples" / example).read_text("utf-8").replace("#", ""))
