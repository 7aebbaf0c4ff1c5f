"""What a comparison's summary and its page both say."""

from __future__ import annotations

import math
from statistics import median

from optuna_swarm.report.comparison.runs import Run, Runs
from optuna_swarm.report.comparison.spread import as_losses, describe, verdict


def ranking(comparison: Runs) -> dict[str, list[Run]]:
    """Return each sampler's runs, the sampler with the best median value first."""
    sign = comparison.sign
    groups = comparison.by_sampler().items()
    return dict(sorted(groups, key=lambda g: median(as_losses([r.best_value for r in g[1]], sign))))


def columns(comparison: Runs) -> dict[str, tuple[str, str]]:
    """Return the attribute of `Run` and the number format under each heading."""
    metric = comparison.test_metric
    test = f"test {metric or 'error'}"
    shown = {
        comparison.value_name: ("best_value", ".6g"),
        test: ("test_error", ".4g" if metric else ".2%"),
        "trials to best": ("trials_to_best", ".0f"),
        "seconds to best": ("seconds_to_best", ".2f"),
        "seconds in all": ("seconds", ".2f"),
    }
    if not _has_test_errors(comparison):
        del shown[test]
    return shown


def table(comparison: Runs) -> list[list[str]]:
    """Return the headings, then a row for each sampler."""
    shown = columns(comparison)
    rows = [["sampler", *shown]]
    for name, runs in ranking(comparison).items():
        cells = (
            describe([getattr(run, key) for run in runs], spec) for key, spec in shown.values()
        )
        rows.append([name, *cells])
    return rows


def method(comparison: Runs) -> str:
    n_seeds = len({run.seed for run in comparison.runs})
    better = "lower" if comparison.sign > 0 else "higher"
    seeds = "one seed" if n_seeds == 1 else f"median (lowest to highest) of {n_seeds} seeds"
    share = " It is given as a share of that of all runs together." if comparison.front else ""
    budget = f"{comparison.n_trials:,} trials a run"
    return f"{budget}, {seeds}. A {better} {comparison.value_name} is better.{share}"


def findings(comparison: Runs) -> list[str]:
    """Return the verdicts, then whatever qualifies them."""
    groups = ranking(comparison)
    sign = comparison.sign
    found = []
    if len(groups) > 1:
        values = {n: as_losses([r.best_value for r in runs], sign) for n, runs in groups.items()}
        found.append(f"{comparison.value_name.capitalize()}: {verdict(values)}")
        if _has_test_errors(comparison):
            errors = {n: as_losses([r.test_error for r in runs], 1) for n, runs in groups.items()}
            found.append(f"Test {comparison.test_metric or 'error'}: {verdict(errors)}")
    for name, runs in groups.items():
        if n_empty := sum(math.isnan(run.best_value) for run in runs):
            found.append(
                f"{name} found no usable value in {n_empty} of {len(runs)} runs, which the "
                "table leaves out and the ranking counts as worst."
            )
    return [*found, *comparison.notes]


def _has_test_errors(comparison: Runs) -> bool:
    return any(not math.isnan(run.test_error) for run in comparison.runs)
