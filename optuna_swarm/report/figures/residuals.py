"""The picture of a fit: what the best trial leaves unexplained."""

from __future__ import annotations

import math

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.advice.optima import LocalOptimum
from optuna_swarm.report.figures import digits, style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.samplers.reports.arrays import has_residuals, read_residuals

TITLE = "Residuals"
_MOST_LISTED = 8  # parameters under the plot
_LINE_HEIGHT = 15  # pixels
_AXIS_HEIGHT = 48  # pixels for the ticks and the title of the x axis


def plot_residuals(study: Study | Snapshot, *, max_points: int = 2000) -> go.Figure:
    """Plot the best trial's residuals in their order, above its parameters' standard errors.

    A good fit scatters evenly around 0. A wave or a drift shows what the model lacks. A missing
    measurement leaves a gap.

    Parameters
    ----------
    study : optuna.Study
        Its objective calls :func:`optuna_swarm.report_residuals`.
    max_points : int
        The most residuals to draw. Of more, the lowest and highest of each stretch are drawn.

    Examples
    --------
    >>> plot_residuals(study).show()  # doctest: +SKIP
    """
    style.check_max_points(max_points)
    snapshot = Snapshot.of(study)
    is_fit = len(snapshot.study.directions) == 1 and any(
        map(has_residuals, snapshot.finished.values())
    )
    best = snapshot.best_trial if is_fit else None
    if best is None or not has_residuals(best):
        return style.empty_figure(TITLE, "The best trial has not reported residuals.")
    report = read_residuals(best)
    residuals = report.values
    n_measurements = len(residuals) + len(report.left_out)
    places = np.setdiff1d(np.arange(n_measurements), report.left_out)
    shown = np.arange(len(residuals))
    is_feasible = snapshot.result is not None and snapshot.result.feasible
    title = f"{TITLE} of {'trial' if is_feasible else 'the infeasible trial'} {best.number}"
    if len(residuals) > max_points:
        parts = np.array_split(shown, max_points // 2)
        shown = np.unique([p[pick(residuals[p])] for p in parts for pick in (np.argmin, np.argmax)])
        title += f" (extremes of {len(residuals):,})"

    figure = style.new_figure(title, style.titled("place"), style.titled("residual"))
    edge = 2 * math.sqrt(np.square(residuals).mean())
    legend = f"±{edge:.3g}, twice the root mean square"
    style.add_band(figure, legend, [-0.5, n_measurements - 0.5], -edge, edge, style.GREY)
    marker = {"color": style.BLUE, "opacity": 0.7, "size": 5}
    style.add_trace(
        figure, "residual", places[shown], residuals[shown], marker=marker, showlegend=False
    )
    figure.update_yaxes(zeroline=True, zerolinecolor=style.GREY)
    if (optimum := snapshot.best_optimum) and optimum.standard_errors:
        _list_parameters(figure, optimum, best)
    return figure


def _list_parameters(figure: go.Figure, optimum: LocalOptimum, trial: FrozenTrial) -> None:
    """List the estimates under the plot, where they leave it its width on a phone too."""
    errors = optimum.standard_errors or {}
    names = sorted(errors, key=lambda name: name not in optimum.undetermined)[:_MOST_LISTED]
    lines = ["<b>± standard error</b>"]
    for name, label in zip(names, style.distinct(names, 16), strict=True):
        value = digits.estimate(optimum, name, trial.distributions[name])
        lines.append(f"{label}: {value}" if name in optimum.undetermined else f"{label} = {value}")
    if len(errors) > len(names):
        lines.append(f"and {len(errors) - len(names)} more")
    figure.update_layout(
        margin_b=_AXIS_HEIGHT + _LINE_HEIGHT * len(lines), legend={"y": 1, "yanchor": "bottom"}
    )
    figure.add_annotation(
        text="<br>".join(lines),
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
