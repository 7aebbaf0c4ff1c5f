"""The picture of a fit: what the best trial leaves unexplained."""

from __future__ import annotations

import math

import numpy as np
from optuna import Study

from optuna_swarm.advice.optima import LocalOptimum, local_optima
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.result import estimate
from optuna_swarm.report.figures.style import go
from optuna_swarm.samplers.reports.arrays import has_residuals, read_residuals

TITLE = "Residuals"
_MOST_LISTED = 12  # parameters beside the plot
_LETTER = 7  # pixels, at most, of an average letter in that list


def plot_residuals(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the best trial's residuals in their order, beside its parameters' standard errors.

    A good fit scatters evenly around 0. A wave or a drift shows what the model lacks.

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
    fitted = {t.number: t for t in study.get_trials(deepcopy=False) if has_residuals(t)}
    optima = local_optima(study) if fitted and len(study.directions) == 1 else []
    if not optima or optima[0].trial_number not in fitted:
        return style.empty_figure(TITLE, "The best trial has not reported residuals.")
    best = optima[0]
    residuals = read_residuals(fitted[best.trial_number]).values
    shown = np.arange(len(residuals))
    title = f"{TITLE} of trial {best.trial_number}"
    if len(residuals) > max_points:
        parts = np.array_split(shown, max_points // 2)
        shown = np.unique([p[pick(residuals[p])] for p in parts for pick in (np.argmin, np.argmax)])
        title += f" (the extremes of {len(residuals):,})"

    figure = style.new_figure(title, style.titled("place"), style.titled("residual"))
    edge = 2 * math.sqrt(np.square(residuals).mean())
    legend = f"±{edge:.3g}, twice the root mean square"
    style.add_band(figure, legend, [-0.5, len(residuals) - 0.5], -edge, edge, style.GREY)
    marker = {"color": style.BLUE, "opacity": 0.7, "size": 5}
    style.add_trace(figure, "residual", shown, residuals[shown], marker=marker, showlegend=False)
    figure.update_yaxes(zeroline=True, zerolinecolor=style.GREY)
    if best.standard_errors:
        _list_parameters(figure, best, best.standard_errors)
    return figure


def _list_parameters(figure: go.Figure, best: LocalOptimum, errors: dict[str, float]) -> None:
    names = sorted(errors, key=lambda name: name not in best.undetermined)[:_MOST_LISTED]
    lines = [
        f"{label}{':' if name in best.undetermined else ' ='} {estimate(best, name)}"
        for name, label in zip(names, style.distinct(names, 20), strict=True)
    ]
    if len(errors) > len(names):
        lines.append(f"and {len(errors) - len(names)} more")
    width = _LETTER * max(18, *map(len, lines))
    figure.update_layout(margin={"r": width + 16})
    figure.add_annotation(
        text="<br>".join(["<b>± standard error</b>", *lines]),
        font_size=11,
        showarrow=False,
        align="left",
        xref="paper",
        yref="paper",
        x=1,
        xshift=8,
        y=1,
        xanchor="left",
        yanchor="top",
    )
