"""Lists the benchmarks by subject, or runs one: ``python -m benchmarks [NAME [ARGUMENT ...]]``."""

from __future__ import annotations

import ast
import runpy
import sys
import textwrap
from pathlib import Path

FOLDER = Path(__file__).parent


def scripts() -> dict[str, Path]:
    """Return the modules that can be run, by name. None is imported: each has its peers."""
    paths = sorted(FOLDER.rglob("[!_]*.py"), key=lambda path: (path.parent, path.name))
    return {path.stem: path for path in paths if "__main__" in path.read_text("utf-8")}


def summary(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_text("utf-8"))) or "\n").splitlines()[0]


def listing() -> str:
    lines, subject = [], None
    for name, path in scripts().items():
        if path.parent != subject:
            subject = path.parent
            lines += ["", summary(subject / "__init__.py")]
        label = f"  {name:<14}"
        lines += textwrap.wrap(summary(path), 100, initial_indent=label, subsequent_indent=" " * 16)
    return "\n".join(lines[1:])


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(listing())
        return
    name = sys.argv.pop(1)
    if name not in scripts():
        raise SystemExit(f"There is no benchmark {name!r}.\n\n{listing()}")
    parts = scripts()[name].relative_to(FOLDER.parent).with_suffix("").parts
    runpy.run_module(".".join(parts), run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
