import doctest
import importlib
import pkgutil
import subprocess
import sys
from importlib.metadata import version

import pytest

import optuna_swarm
import optuna_swarm.samplers


def test_the_import_is_light_and_leaves_logging_alone():
    code = (
        "import logging, sys, optuna_swarm; "
        "print({'sklearn', 'pandas', 'plotly'} & set(sys.modules), logging.root.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set() []"


def test_the_version_is_the_installed_one():
    assert optuna_swarm.__version__ == version("optuna-swarm")


@pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.iter_modules(optuna_swarm.samplers.__path__)]
)
def test_docstring_examples(name):
    assert doctest.testmod(importlib.import_module(f"optuna_swarm.samplers.{name}")).failed == 0
