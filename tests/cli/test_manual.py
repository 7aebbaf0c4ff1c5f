"""The manual keeps up with the commands and the reports."""

import json
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def flags(text):
    return set(re.findall(r"--[a-z][a-z-]+", text))


def test_the_manual_and_the_commands_have_the_same_flags(command):
    offered = flags("".join(command(name, "--help").out for name in ("tune", "predict", "compare")))
    assert flags(page("cli.md") + page("compare.md") + page("files.md")) == offered - {"--help"}


def test_every_key_of_the_json_is_explained(command):
    result = json.loads(command("tune", "iris", "--trials", 1, "--json").out)
    section = page("cli.md").partition("### The JSON object")[2].partition("\n## ")[0]
    first_column = "".join(re.findall(r"(?m)^\|[^|]*", section))
    assert set(re.findall(r"`(\w+)`", first_column)) == set(result)


@pytest.mark.parametrize("name", ["compare.md", "pictures.md"])
def test_the_python_example_writes_a_page(name):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page(name))
    exec(code, {})
    (written,) = Path().glob("*.html")
    assert "Plotly.newPlot" in written.read_text(encoding="utf-8")


def test_the_example_for_tables_runs(capsys):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page("files.md"))
    exec(code, {})
    assert capsys.readouterr().out.startswith("['setosa' 'setosa' 'setosa']")
