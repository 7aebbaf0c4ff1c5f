"""The picture of a fit: what the best trial leaves unexplained."""

from __future__ import annotations

import math

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.advice.optima import LocalOptimum
from optuna_swarm.algorithms.base import Array
from optuna_swarm.labels import format_number
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.digits import format_fitted
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.samplers.reports.arrays import has_residuals, read_residuals

_TITLE = "Residuals"
# The list under the plot has at most this many parameters, with names of this length.
_MOST_LISTED = 8
_NAME_LENGTH = 16
# The heights in pixels of a line of that list, and of the x axis's ticks and title above it.
_LINE_HEIGHT = 15
_AXIS_HEIGHT = 48


def plot_residuals(study: Study | Snapshot, *, max_points: int = 2000) -> go.Figure:
    """Plot the best trial's residuals in their order, above its parameters' standard errors.

    A good fit scatters evenly around 0. A wave or a drift shows what the model lacks. A missing
    measurement leaves a gap.

    Parameters
    ----------
    study : optuna.Study
        A study whose objective calls :func:`optuna_swarm.report_residuals`.
    max_points : int, default=2000
        The most residuals to draw. Of more, the lowest and highest of each stretch are drawn.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_residuals(study).show()  # doctest: +SKIP
    """
    style.check_max_points(max_points)
    snapshot = Snapshot.of(study)
    has_one_objective = len(snapshot.study.directions) == 1
    is_fit = has_one_objective and any(map(has_residuals, snapshot.finished.values()))
    best = snapshot.best_trial if is_fit else None
    if best is None or not has_residuals(best):
        return style.empty_figure(_TITLE, "The best trial has not reported residuals.")
    report = read_residuals(best)
    residuals = report.values
    n_measurements = len(residuals) + len(report.left_out)
    positions = np.setdiff1d(np.arange(n_measurements), report.left_out)
    is_feasible = snapshot.result is not None and snapshot.result.feasible
    title = f"{_TITLE} of {'trial' if is_feasible else 'the infeasible trial'} {best.number}"
    shown = list(range(len(residuals)))
    if len(residuals) > max_points:
        shown = _extremes(residuals, n_stretches=max_points // 2)
        title += f" (extremes of {len(residuals):,})"

    figure = style.new_figure(title, style.titled("place"), style.titled("residual"))
    edge = 2 * math.sqrt(np.square(residuals).mean())
    legend = f"±{format_number(edge, ',.3g')}, twice the root mean square"
    style.add_band(figure, legend, [-0.5, n_measurements - 0.5], -edge, edge, style.GREY)
    marker = {"color": style.BLUE, "opacity": 0.7, "size": 5}
    style.add_trace(
        figure, "residual", positions[shown], residuals[shown], marker=marker, showlegend=False
    )
    figure.update_yaxes(zeroline=True, zerolinecolor=style.GREY)
    if (optimum := snapshot.best_optimum) and optimum.standard_errors:
        _list_parameters(figure, optimum, best)
    return figure


def _extremes(residuals: Array, n_stretches: int) -> list[int]:
    """Return the positions of the lowest and the highest residual in each of some stretches."""
    extremes = set()
    for stretch in np.array_split(np.arange(len(residuals)), n_stretches):
        extremes.add(int(stretch[residuals[stretch].argmin()]))
        extremes.add(int(stretch[residuals[stretch].argmax()]))
    return sorted(extremes)


def _list_parameters(figure: go.Figure, optimum: LocalOptimum, trial: FrozenTrial) -> None:
    """List the estimates under the plot. Beside it, they would leave it no room on a phone."""
    errors = optimum.standard_errors or {}
    undetermined_first = sorted(errors, key=lambda name: name not in optimum.undetermined)
    names = undetermined_first[:_MOST_LISTED]
    lines = ["<b>± standard error</b>"]
    tooltip = []
    for name, label in zip(names, style.distinct(names, _NAME_LENGTH), strict=True):
        value = format_fitted(optimum, name, trial.distributions[name])
        ending = f": {value}" if name in optimum.undetermined else f" = {value}"
        lines.append(label + ending)
        tooltip.append(style.in_tooltip(name) + ending)
    if len(errors) > len(names):
        lines.append(f"and {len(errors) - len(names)} more")
    figure.update_layout(
        margin_b=_AXIS_HEIGHT + _LINE_HEIGHT * len(lines), legend={"y": 1, "yanchor": "bottom"}
    )
    figure.add_annotation(
        text="<br>".join(lines),
        hovertext="<br>".join(tooltip),
        font_size=11,
        showarrow=False,
        align="left",
        xref="paper",
        x=0,
        xanchor="left",
        xshift=-50,
        yref="paper",
        y=0,
        yanchor="top",
        yshift=-_AXIS_HEIGHT,
    )
