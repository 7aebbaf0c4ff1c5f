"""The result of a comparison, and what its summary and its page both say."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass
from statistics import median

from optuna_swarm.report.runs import Run, by_sampler
from optuna_swarm.report.spread import as_losses, describe, verdict
from optuna_swarm.report.trials import sign_of

WIDTH = 100


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns.

    Attributes
    ----------
    runs : tuple of Run
        One for each sampler and seed. ``pandas.DataFrame(map(vars, runs))`` makes a table of them.
    n_trials : int
        The budget of each run.
    notes : tuple of str
        What else a reader should know, such as the size of the grid.

    Examples
    --------
    >>> print(comparison.summary())  # doctest: +SKIP
    >>> Path("report.html").write_text(comparison.to_html(), encoding="utf-8")  # doctest: +SKIP
    """

    runs: tuple[Run, ...]
    n_trials: int
    notes: tuple[str, ...] = ()

    def summary(self) -> str:
        """Return a table of the samplers, best first, and what can be concluded from it."""
        rows = table(self)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        remarks = (textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in findings(self))
        return "\n\n".join(
            [textwrap.fill(method(self), WIDTH), "\n".join(lines), "\n".join(remarks)]
        )

    def to_html(self, title: str = "Sampler comparison") -> str:
        """Return the summary, figures and every run as one page that needs no network."""
        from optuna_swarm.report.page import render  # The page is built on this module.

        return render(self, title)


def ranking(comparison: Comparison) -> dict[str, list[Run]]:
    """Return each sampler's runs, the sampler with the best median value first."""
    sign = sign_of(comparison.runs[0].study)
    groups = by_sampler(comparison.runs).items()
    return dict(sorted(groups, key=lambda g: median(as_losses([r.best_value for r in g[1]], sign))))


def columns(comparison: Comparison) -> dict[str, tuple[str, str]]:
    """Return the attribute of `Run` and the number format under each heading."""
    shown = {
        "best value": ("best_value", ".6g"),
        "test error": ("test_error", ".2%"),
        "trials to best": ("trials_to_best", ".0f"),
        "seconds to best": ("seconds_to_best", ".2f"),
        "seconds in all": ("seconds", ".2f"),
    }
    if not _has_test_errors(comparison):
        del shown["test error"]
    return shown


def table(comparison: Comparison) -> list[list[str]]:
    """Return the headings, then a row for each sampler."""
    shown = columns(comparison)
    rows = [["sampler", *shown]]
    for name, runs in ranking(comparison).items():
        cells = (
            describe([getattr(run, key) for run in runs], spec) for key, spec in shown.values()
        )
        rows.append([name, *cells])
    return rows


def method(comparison: Comparison) -> str:
    n_seeds = len({run.seed for run in comparison.runs})
    better = "lower" if sign_of(comparison.runs[0].study) > 0 else "higher"
    seeds = "one seed" if n_seeds == 1 else f"median (lowest to highest) of {n_seeds} seeds"
    return f"{comparison.n_trials:,} trials a run, {seeds}. A {better} best value is better."


def findings(comparison: Comparison) -> list[str]:
    """Return the verdicts, then whatever qualifies them."""
    groups = ranking(comparison)
    sign = sign_of(comparison.runs[0].study)
    found = []
    if len(groups) > 1:
        values = {n: as_losses([r.best_value for r in runs], sign) for n, runs in groups.items()}
        found.append(f"Best value: {verdict(values)}")
        if _has_test_errors(comparison):
            errors = {n: as_losses([r.test_error for r in runs], 1) for n, runs in groups.items()}
            found.append(f"Test error: {verdict(errors)}")
    for name, runs in groups.items():
        if n_empty := sum(math.isnan(run.best_value) for run in runs):
            found.append(
                f"{name} found no usable value in {n_empty} of {len(runs)} runs, which the "
                "table leaves out and the ranking counts as worst."
            )
    return [*found, *comparison.notes]


def _has_test_errors(comparison: Comparison) -> bool:
    return any(not math.isnan(run.test_error) for run in comparison.runs)
