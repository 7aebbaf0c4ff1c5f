"""The manual is true: its snippets run, its links lead somewhere, and it leaves out no name."""

import importlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
GUIDE = sorted(DOCS.glob("guide/*.md"))
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("hub/**/*.md")]

# What a page's snippets must find, as patterns for their output.
FINDINGS = {
    "README.md": [r"'layers': 3, 'activation': 'relu'"],
    "tune.md": [r"^Accuracy 0\.9[6-9]", r"^Loss 0\.00", r"has the best median"],
    "design.md": [
        r"'width': 15\.8, 'height': 63\.2",
        r"'sand': 0\.4, ",
        r"x = -1\.01",
        r"x = 0\.99",
    ],
    "fit.md": [r"^size = 3\.00\d \+- 0\.00", r"outlier, rate = 0\.(69|70)"],
    "result.md": [r"scored -2\.[1-9]", r"^Expect -(1\.[7-9]|2\.[0-2])", r"^True "],
    "workers.md": [r"^40 trials so far", r"^After 8 batches, the best value is 0\.0"],
    "table.md": [r'^"prediction","lower","upper"$', r"^Test accuracy: (0\.9|1\.0)"],
    "program.md": [r"aluminium\n  results: mass = 5[012]\.\d+, temp", r"study on-dask"],
    "experiments.md": [r"(\n\d+,[\d.]+,\w+(,[\d.]+){3},,){6}\n"],
    "kernels.md": [r"^0\.9|^1\.0"],
}

# .ci/run installs the package and runs the tests itself, so here those two commands do nothing.
SHELL_PREAMBLE = "set -e; pip() { :; }; pytest() { :; }\n"
DASK_PORT = "8786"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def snippets(page):
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def run_shell(script):
    """Return what a script prints, and end whatever it leaves running."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = script.replace(DASK_PORT, str(server.getsockname()[1]))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    log = Path("shell.log")
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", SHELL_PREAMBLE + script],
            env=os.environ | {"PATH": path},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = shell.wait(timeout=300)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert status == 0, log.read_text()
    return log.read_text()


def without_numbers(text):
    return re.sub(r"\d+(\.\d+)?", "0", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *GUIDE, DOCS / "reference/kernels.md"], ids=lambda page: page.name
)
def test_every_snippet_runs(page, tmp_path, monkeypatch, capsys):
    """A page's snippets run in order, in one folder and one namespace.

    One that begins with a file's name in a comment is saved under that name. A block of text is
    part of the last snippet's output, up to its numbers, which may differ between machines.
    """
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {"__name__": "page"}
    outputs = []
    for language, code in snippets(page):
        if name := re.match(r"# (\w+\.(py|toml))\n", code):
            Path(name[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, namespace)
            outputs.append(capsys.readouterr().out)
        elif language == "shell":
            outputs.append(run_shell(code))
        else:
            assert language == "text"
            for line in code.splitlines():
                shown = without_numbers(line.removesuffix("..."))
                assert shown in without_numbers(outputs[-1]), outputs[-1]
    printed = "".join(outputs)
    print(printed)
    for pattern in FINDINGS[page.name]:
        assert re.search(pattern, printed, re.MULTILINE), pattern


def test_the_algorithm_in_the_contributors_page_finds_its_optimum():
    (code,) = [code for kind, code in snippets(ROOT / "CONTRIBUTING.md") if kind == "python"]
    namespace = {"__name__": "page"}
    exec(code, namespace)
    assert namespace["study"].best_value < 1e-2


def test_the_extras_that_are_installed_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(",".join(re.findall(r'"\.\[([\w,]+)\]"', text)).split(","))
    assert {"all", "test"} <= named <= set(project["optional-dependencies"])


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    parsed = tokens(page)
    titles = [parsed[k + 1].content for k, each in enumerate(parsed) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def relative_links(page):
    for block in tokens(page):
        for token in block.children or ():
            link = token.attrs.get("href") or token.attrs.get("src")
            if link and "://" not in link:
                yield link


def test_links_lead_somewhere_and_every_picture_is_shown():
    targets, broken = set(), []
    for page in PAGES:
        for link in relative_links(page):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            targets.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []
    assert {picture.resolve() for picture in DOCS.glob("images/*")} - targets == set()


@pytest.mark.parametrize("package", ["", ".samplers", ".report", ".svm", ".svm.errors", ".tabular"])
def test_the_reference_has_every_public_name(package):
    reference = "".join(page.read_text("utf-8") for page in DOCS.glob("reference/*.md"))
    documented = set(re.findall(r"(?m)^\.\. (?:auto\w+|py:data):: (?:[\w.]+\.)?(\w+)", reference))
    assert set(importlib.import_module(f"optuna_swarm{package}").__all__) - documented == set()


def test_the_readme_and_the_guide_stay_short():
    assert len((ROOT / "README.md").read_text("utf-8").split()) < 1000
    assert sum(len(page.read_text("utf-8").split()) for page in GUIDE) <= 12_000
