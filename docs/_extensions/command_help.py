"""The directive ``command-help``, which shows a command's own ``--help`` as a list of its flags."""

import argparse
import importlib

from docutils import nodes
from sphinx.util.docutils import SphinxDirective


class CommandHelp(SphinxDirective):
    required_arguments = 1

    def run(self):
        (name,) = self.arguments
        parser = argparse.ArgumentParser(prog=f"optuna-swarm {name}", add_help=False)
        module = importlib.import_module(f"optuna_swarm.cli.commands.{name}")
        module.add_arguments(parser)
        self.env.note_dependency(module.__file__)

        # argparse has no public way to list a parser's arguments.
        positionals = [action.metavar for action in parser._actions if not action.option_strings]
        usage = parser.usage or f"%(prog)s {' '.join(positionals)} [options]"
        result = [nodes.literal_block(text=usage % {"prog": parser.prog}, language="text")]
        if parser.epilog:
            result.append(nodes.paragraph(text=parser.epilog))
        for group in parser._action_groups:
            if group._group_actions:
                result.append(nodes.rubric(text=group.title))
                result.append(nodes.definition_list("", *map(describe, group._group_actions)))
        # Sphinx would turn the two hyphens of a flag into a dash.
        return [nodes.container("", *result, support_smartquotes=False)]


def describe(action):
    term = nodes.term("", "", nodes.literal(text=spelling(action)))
    definition = nodes.definition("", nodes.paragraph(text=action.help % vars(action)))
    return nodes.definition_list_item("", term, definition)


def spelling(action):
    """Return an argument as it is typed, such as ``--trials N``."""
    flags = ", ".join(action.option_strings)
    if action.nargs == 0:
        return flags
    value = action.metavar or " | ".join(action.choices)
    if action.nargs == "?":
        value = f"[{value}]"
    return f"{flags} {value}".strip()


def setup(app):
    app.add_directive("command-help", CommandHelp)
    return {"parallel_read_safe": True}
