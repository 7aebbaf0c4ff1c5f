"""The words and the table of a comparison, which its text and its page both show."""

from __future__ import annotations

import math
import textwrap
from statistics import median
from typing import NamedTuple

from optuna_swarm.report.comparison.runs import ComparisonData, Run
from optuna_swarm.report.comparison.spread import as_loss, describe, verdict

_LINE_LENGTH = 100


class TableColumn(NamedTuple):
    """A column of numbers in the tables of samplers and of runs."""

    heading: str
    field: str
    """The attribute of `Run` that it shows."""
    spec: str
    """The numbers' format."""


def as_text(comparison: ComparisonData) -> str:
    """Return the method, the table and the remarks, for a terminal."""
    rows = table(comparison)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    wrapped = [
        textwrap.fill(remark, _LINE_LENGTH, break_on_hyphens=False)
        for remark in remarks(comparison)
    ]
    opening = textwrap.fill(method(comparison), _LINE_LENGTH)
    return "\n\n".join([opening, "\n".join(lines), "\n".join(wrapped)])


def ranking(comparison: ComparisonData) -> dict[str, list[Run]]:
    """Return each sampler's runs, the sampler with the best median value first."""
    runs = comparison.by_sampler()
    losses = _losses(runs, "best_value", comparison.sign)
    return {name: runs[name] for name in sorted(runs, key=lambda name: median(losses[name]))}


def columns(comparison: ComparisonData) -> list[TableColumn]:
    """Return the columns of numbers. That of the test error is there only if a run has one."""
    shown = [TableColumn(comparison.value_name, "best_value", ".6g")]
    if _has_test_errors(comparison):
        metric = comparison.test_metric
        shown.append(
            TableColumn(f"test {metric or 'error'}", "test_error", ".4g" if metric else ".2%")
        )
    return [
        *shown,
        TableColumn("trials to best", "trials_to_best", ".0f"),
        TableColumn("seconds to best", "seconds_to_best", ".2f"),
        TableColumn("seconds in all", "seconds", ".2f"),
    ]


def table(comparison: ComparisonData) -> list[list[str]]:
    """Return the headings, then a row for each sampler."""
    shown = columns(comparison)
    rows = [["sampler", *(column.heading for column in shown)]]
    for name, runs in ranking(comparison).items():
        cells = [
            describe([getattr(run, column.field) for run in runs], column.spec) for column in shown
        ]
        rows.append([name, *cells])
    return rows


def method(comparison: ComparisonData) -> str:
    """Return the sentences that say how to read the table."""
    n_seeds = len({run.seed for run in comparison.runs})
    better = "lower" if comparison.sign > 0 else "higher"
    seeds = "one seed" if n_seeds == 1 else f"median (lowest to highest) of {n_seeds} seeds"
    share = " It is given as a share of that of all runs together." if comparison.front else ""
    budget = f"{comparison.n_trials:,} trials a run"
    return f"{budget}, {seeds}. A {better} {comparison.value_name} is better.{share}"


def remarks(comparison: ComparisonData) -> list[str]:
    """Return the verdicts, if there are several samplers, and then whatever qualifies them."""
    by_sampler = ranking(comparison)
    lines = []
    if len(by_sampler) > 1:
        values = _losses(by_sampler, "best_value", comparison.sign)
        lines.append(f"{comparison.value_name.capitalize()}: {verdict(values)}")
        if _has_test_errors(comparison):
            errors = _losses(by_sampler, "test_error", sign=1)
            lines.append(f"Test {comparison.test_metric or 'error'}: {verdict(errors)}")
    for name, runs in by_sampler.items():
        if n_empty := sum(math.isnan(run.best_value) for run in runs):
            lines.append(
                f"{name} found no usable value in {n_empty} of {len(runs)} runs, which the "
                "table leaves out and the ranking counts as worst."
            )
    return [*lines, *comparison.notes]


def _losses(by_sampler: dict[str, list[Run]], field: str, sign: int) -> dict[str, list[float]]:
    """Return one attribute of each sampler's runs, in a form in which lower is better."""
    return {
        name: [as_loss(getattr(run, field), sign) for run in runs]
        for name, runs in by_sampler.items()
    }


def _has_test_errors(comparison: ComparisonData) -> bool:
    return any(not math.isnan(run.test_error) for run in comparison.runs)
