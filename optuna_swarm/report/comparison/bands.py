"""The picture of a comparison: each sampler's best value so far, with its spread over seeds."""

from __future__ import annotations

from itertools import cycle
from typing import Literal

import numpy as np

from optuna_swarm.algorithms.base import Array
from optuna_swarm.report.comparison.runs import (
    ComparisonData,
    Run,
    best_so_far,
    elapsed,
    spent_trials,
)
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go

# The most points on one sampler's line.
_MOST_POINTS = 300
# The poor values in this first share of a run do not set the range of the y axis.
_OPENING_SHARE = 0.1
# This stands for the value of a run that has none yet. It ranks last, and unlike infinity it
# survives the interpolation between quartiles.
_NO_VALUE = np.finfo(float).max / 4


def plot_comparison(
    comparison: ComparisonData, x: Literal["trials", "seconds"] = "trials"
) -> go.Figure:
    """Plot each sampler's best value so far: the median over seeds, in a band of the middle half.

    Parameters
    ----------
    comparison : Comparison
        The result of :func:`compare`.
    x : {"trials", "seconds"}, default="trials"
        What to measure the effort in.

    Returns
    -------
    plotly.graph_objects.Figure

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
    x_axis = style.titled(x)
    if x == "seconds":
        x_axis["type"] = "log"
    figure = style.new_figure(title, x_axis, y_axis)
    # A log axis has no place for a value of exactly 0: draw it at the foot, not as a gap.
    floor = values[values > 0].min() / 10 if y_axis["type"] == "log" else -np.inf
    labels = style.distinct(bands)
    for label, (effort, band), colour in zip(labels, bands.values(), cycle(style.PALETTE)):
        low, middle, high = np.maximum(band, floor)
        is_known = np.isfinite(band).all(axis=0)
        style.add_band(
            figure,
            "",
            effort[is_known],
            low[is_known],
            high[is_known],
            colour,
            legendgroup=label,
            showlegend=False,
        )
        mode = "lines" if len(effort) > 1 else "markers"
        line = {"color": colour, "width": 2}
        style.add_trace(figure, label, effort, middle, mode, line=line, legendgroup=label)
    return figure.update_layout(hovermode="x unified", legend_tracegroupgap=0)


def _band(comparison: ComparisonData, runs: list[Run], x: str) -> tuple[Array, Array]:
    """Return points of effort, and three rows: the quartiles of the best value up to each."""
    curves = []
    for run in runs:
        trials = spent_trials(run.study)[: run.n_trials]
        ends = elapsed(trials) if x == "seconds" else range(1, len(trials) + 1)
        losses = comparison.sign * best_so_far(run.study, trials, comparison.front)
        # The first entry is for the time before the first trial has ended.
        losses = np.fmin([np.nan, *losses], _NO_VALUE)
        curves.append((np.array(ends, dtype=float), losses))
    every_end = np.unique(np.concatenate([ends for ends, _ in curves]))
    effort = np.array(style.thinned(every_end.tolist(), _MOST_POINTS))
    by_run = [losses[np.searchsorted(ends, effort, side="right")] for ends, losses in curves]
    band = np.quantile(by_run, [0.25, 0.5, 0.75], axis=0)
    # A quartile that is interpolated towards a run without a value has at least a quarter of it.
    is_known = band < _NO_VALUE / 8
    return effort, np.where(is_known, comparison.sign * band, np.nan)


def _late_range(bands: list[Array]) -> dict[str, list[float]]:
    """Zoom in on where samplers differ: their first trials are all far worse than the rest."""
    late = np.concatenate(
        [band[:, int(_OPENING_SHARE * band.shape[1]) :] for band in bands], axis=1
    )
    low = np.nanmin(late)
    high = np.nanmax(late)
    margin = 0.05 * (high - low)
    return {"range": [float(low - margin), float(high + margin)]} if margin > 0 else {}
