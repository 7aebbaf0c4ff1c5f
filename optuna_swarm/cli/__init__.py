"""The ``optuna-swarm`` command. Its flags and its files are public; these modules are not."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from optuna_swarm import __version__
from optuna_swarm.cli.errors import UserError, hide_passwords, say, worded
from optuna_swarm.tabular.messages import TableError, first_line

__all__ = ["main"]

_COMMANDS = {
    "run": "Optimise any program: start it for each trial, and read the results that it prints.",
    "suggest": "Plan the next experiments from a sheet of those that you have run.",
    "tune": "Tune an SVM on a data file, with every trial in an Optuna study.",
    "predict": "Print one label for each row of a data file, from a model that tune saved.",
    "compare": "Run several samplers on a data file with equal budgets, and compare them.",
}
_IN_EXTRAS = {"cmaes", "openpyxl", "pandas", "plotly", "psutil", "tqdm"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``optuna-swarm`` and return its exit status.

    Examples
    --------
    >>> main(["tune", "iris", "--trials", "30"])  # doctest: +SKIP
    0
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            _show_warnings_as_lines()
            args = _parse(list(sys.argv[1:] if argv is None else argv))
            args.run(args)
    except (UserError, TableError) as error:
        return _fail(worded(error))
    except ImportError as error:
        missing = getattr(error.__cause__, "name", None) or error.name
        if missing not in _IN_EXTRAS:
            raise
        return _fail(f'{missing} is missing: run pip install ".[all]" in the optuna-swarm clone')
    except MemoryError as error:
        return _fail(f"out of memory: {first_line(error)}")
    except KeyboardInterrupt as interrupt:
        say(str(interrupt) or "Stopped.")
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"{self.prog}: error: {hide_passwords(message)} (see {self.prog} --help)")
        raise SystemExit(2)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="optuna-swarm",
        description="Optimise your own program or your own experiments, in few trials. "
        "It also tunes support vector machines on a data file.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:  # the other commands are not even imported
            module = importlib.import_module(f"{__name__}.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    if argv[:1] != ["run"]:
        return parser.parse_args(argv or ["--help"])
    if "--" not in argv:  # the command then says how to name the program
        return parser.parse_known_args(argv, argparse.Namespace(program=[]))[0]
    end = argv.index("--")  # argparse would drop a later -- from the program's arguments
    return parser.parse_args(argv[:end], argparse.Namespace(program=argv[end + 1 :]))


def _show_warnings_as_lines() -> None:
    """Show each warning once, without the source line that raised it."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        line = worded(message)
        if line not in shown:
            shown.add(line)
            say(f"Warning: {hide_passwords(line)}")

    warnings.showwarning = show


def _fail(message: str) -> int:
    say(f"optuna-swarm: error: {hide_passwords(message)}")
    return 1
