"""Sphinx's settings. Build the manual with ``sphinx-build -W docs build/manual``."""

import sys
from pathlib import Path

import optuna_swarm

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "optuna-swarm"
release = optuna_swarm.__version__
author = "The optuna-swarm developers"

extensions = [
    "command_help",
    "link_names",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
]
myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only: quoted option values must stay fit to copy.

default_role = "py:obj"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # The docstrings give the types, in the user's words.
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
