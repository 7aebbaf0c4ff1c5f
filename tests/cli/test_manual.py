"""The manual keeps up with the commands."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
COMMANDS = ("run", "suggest", "tune", "predict", "compare")
# These belong to Optuna, Dask and the program in an example.
OTHERS = {"--host", "--port", "--dashboard-address", "--nthreads", "--out"}


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def test_the_manual_names_only_flags_that_exist(command):
    offered = flags("".join(command(name, "--help").out for name in COMMANDS))
    pages = [ROOT / "README.md", *DOCS.glob("guide/*.md"), *DOCS.glob("reference/*.md")]
    assert flags("".join(page.read_text("utf-8") for page in pages)) - offered == OTHERS


def test_the_reference_shows_the_help_of_every_command(command):
    listed = re.findall(r"(?m)^    (\w+)  ", command("--help").out)
    reference = (DOCS / "reference/commands.md").read_text("utf-8")
    assert re.findall(r"{command-help} (\w+)", reference) == listed == list(COMMANDS)


def test_every_key_of_the_json_is_explained(command):
    result = json.loads(command("tune", "iris", "--trials", 1, "--json").out)
    reference = (DOCS / "reference/commands.md").read_text("utf-8")
    section = reference.partition("### The JSON object of `tune`")[2].partition("\n## ")[0]
    first_column = "".join(re.findall(r"(?m)^\|[^|]*", section))
    assert set(re.findall(r"`(\w+)`", first_column)) == set(result)
