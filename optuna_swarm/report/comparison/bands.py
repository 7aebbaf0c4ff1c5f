"""The picture of a comparison: each sampler's best value so far, with its spread over seeds."""

from __future__ import annotations

from itertools import cycle
from typing import Literal

import numpy as np

from optuna_swarm.report.comparison.runs import Run, Runs, best_so_far, elapsed, spent_trials
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import Array

MAX_POINTS = 300
OPENING = 0.1  # The share of a run whose poor values do not set the range of the y axis.


def plot_comparison(comparison: Runs, x: Literal["trials", "seconds"] = "trials") -> go.Figure:
    """Plot each sampler's best value so far: the median over seeds, in a band of the middle half.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    x : "trials" or "seconds"
        What to measure the effort in.

    Examples
    --------
    >>> plot_comparison(compare(objective), x="seconds").show()  # doctest: +SKIP
    """
    if x not in ("trials", "seconds"):
        raise ValueError(f"x must be 'trials' or 'seconds', not {x!r}.")
    title = f"{comparison.value_name.capitalize()} so far, by {x}"
    study = comparison.runs[0].study
    bands = {name: _band(comparison, runs, x) for name, runs in comparison.by_sampler().items()}
    values = np.concatenate([band.ravel() for _, band in bands.values()])
    if not np.isfinite(values).any():
        return style.empty_figure(title, "No trial has a usable value.")

    y_axis = style.value_axis(study, values)
    if comparison.front:
        y_axis = style.titled("share of all runs' hypervolume") | {"type": "linear"}
    if y_axis["type"] == "linear":
        y_axis |= _late_range([band for _, band in bands.values()])
    x_axis = style.titled(x) | ({"type": "log"} if x == "seconds" else {})
    figure = style.new_figure(title, x_axis, y_axis)
    # A log axis has no place for a value of exactly 0: draw it at the foot, not as a gap.
    floor = values[values > 0].min() / 10 if y_axis["type"] == "log" else -np.inf
    for name, (effort, band), colour in zip(
        style.distinct(bands), bands.values(), cycle(style.PALETTE)
    ):
        low, middle, high = np.maximum(band, floor)
        known = np.isfinite(band).all(axis=0)
        edges = effort[known], low[known], high[known]
        style.add_band(figure, "", *edges, colour, legendgroup=name, showlegend=False)
        mode, line = "lines" if len(effort) > 1 else "markers", {"color": colour, "width": 2}
        style.add_trace(figure, name, effort, middle, mode, line=line, legendgroup=name)
    return figure.update_layout(hovermode="x unified", legend_tracegroupgap=0)


def _band(comparison: Runs, runs: list[Run], x: str) -> tuple[Array, Array]:
    """Return points of effort, and three rows: the quartiles of the best value up to each."""
    sign = comparison.sign
    curves = []
    for run in runs:
        trials = spent_trials(run.study)[: run.n_trials]
        losses = np.fmin(np.inf, [np.inf, *sign * best_so_far(run.study, trials, comparison.front)])
        ends = elapsed(trials) if x == "seconds" else range(1, len(trials) + 1)
        curves.append((np.array(ends, dtype=float), losses))
    every_end = np.unique(np.concatenate([ends for ends, _ in curves]))
    effort = np.array(style.thinned(every_end.tolist(), MAX_POINTS))
    table = [losses[np.searchsorted(ends, effort, side="right")] for ends, losses in curves]
    # Runs with no value yet rank last; a huge stand-in keeps infinities out of the interpolation.
    unknown = np.finfo(float).max / 4
    band = np.quantile(np.minimum(table, unknown), [0.25, 0.5, 0.75], axis=0)
    return effort, np.where(band < unknown / 8, sign * band, np.nan)


def _late_range(bands: list[Array]) -> dict[str, list[float]]:
    """Zoom in on where samplers differ: their first trials are all far worse than the rest."""
    late = np.concatenate([band[:, int(OPENING * band.shape[1]) :].ravel() for band in bands])
    low, high = np.nanmin(late), np.nanmax(late)
    margin = 0.05 * (high - low)
    return {"range": [float(low - margin), float(high + margin)]} if margin > 0 else {}
