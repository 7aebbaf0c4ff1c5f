import re
import runpy
from pathlib import Path

import optunahub

import optuna_swarm

ROOT = Path(__file__).parent.parent
REGISTRY = ROOT / "hub" / "package"
PACKAGE = REGISTRY / "samplers" / "swarm"


def test_optunahub_loads_the_library_itself():
    module = optunahub.load_local_module("samplers/swarm", registry_root=str(REGISTRY))
    results = {"Advice", "Effect", "LocalOptimum", "Recommendation"}
    assert set(module.__all__) == set(optuna_swarm.__all__) - results
    readme = (PACKAGE / "README.md").read_text(encoding="utf-8")
    for name in module.__all__:
        assert f"`{name}`" in readme
        assert getattr(module, name) is getattr(optuna_swarm, name)


def test_the_example_finds_the_minimum():
    assert runpy.run_path(str(PACKAGE / "example.py"))["study"].best_value < 0.1


def test_the_readme_has_the_registrys_header_and_a_working_example(monkeypatch):
    readme = (PACKAGE / "README.md").read_text(encoding="utf-8")
    keys = re.findall(r"^(\w+): ", readme.split("---\n")[1], flags=re.MULTILINE)
    assert keys == ["author", "title", "description", "tags", "optuna_versions", "license"]

    monkeypatch.chdir(ROOT)
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, flags=re.DOTALL)[1], names)
    assert len(names["study"].trials) == 50
