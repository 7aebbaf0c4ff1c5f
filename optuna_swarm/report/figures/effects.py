"""How the value changes along each parameter that matters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from optuna import Study

from optuna_swarm.advice.model import Effect
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.samplers.space import Axis

_TITLE = "Effects, with the others at their best"
# A parameter with a smaller share of the importance is not drawn.
_LEAST_IMPORTANCE = 0.02
_COLUMNS = 2
# The gaps between the small plots, as shares of the figure's width and height.
_COLUMN_GAP = 0.12
_ROW_GAP = 0.24
# The small plots have room for names and choices of this length.
_NAME_LENGTH = 24
_CHOICE_LENGTH = 12
_STAR = {"symbol": "star", "size": 10, "color": style.ORANGE}


def plot_effects(study: Study | Snapshot, *, top: int = 4, objective: int = 0) -> go.Figure:
    """Plot the value that :class:`~optuna_swarm.StudyModel` expects along some parameters.

    The most important ones are shown. Each line runs through the best setting, in a band of two
    standard deviations. A model that cannot predict the study's own trials draws nothing.

    Parameters
    ----------
    study : optuna.Study
        Any study.
    top : int, default=4
        The most parameters to show.
    objective : int, default=0
        The objective's position in the study's ``directions``, if there are several.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_effects(study).show()  # doctest: +SKIP
    """
    style.check_top(top)
    snapshot = Snapshot.of(study)
    model = snapshot.model
    if not model.is_reliable:
        return style.empty_figure(_TITLE, "The trials are too few or too noisy to show an effect.")
    shares = model.importances(objective)
    names = [name for name in shares if shares[name] >= _LEAST_IMPORTANCE][:top]
    if model.trials.n_objectives == 1:
        value_name = style.value_name(snapshot.study)
        star_name = "best setting"
    else:
        value_name = model.trials.labels[objective]
        star_name = "best in this objective"

    figure = style.new_figure(_TITLE, {}, {})
    default_axis = figure.layout.xaxis.to_plotly_json()
    n_rows = math.ceil(len(names) / _COLUMNS)
    n_columns = min(len(names), _COLUMNS)
    for index, label in enumerate(style.distinct(names, _NAME_LENGTH)):
        effect = model.effect(names[index], objective)
        axis = model.trials.space.axes[effect.parameter]
        row, column = divmod(index, _COLUMNS)
        # Plotly calls the axes x, x2, x3 and so on.
        suffix = str(index + 1) if index else ""
        x_axis = default_axis | style.labelled(label) | _ticks(axis, effect)
        x_axis |= {"anchor": f"y{suffix}", "domain": _domain(column, n_columns, _COLUMN_GAP)}
        y_axis = default_axis | style.titled(value_name if column == 0 else "")
        y_axis |= {"anchor": f"x{suffix}", "domain": _domain(n_rows - 1 - row, n_rows, _ROW_GAP)}
        if index:  # All plots share one scale, so that their effects can be compared.
            y_axis |= {"matches": "y", "showticklabels": column == 0}
        figure.update_layout({f"xaxis{suffix}": x_axis, f"yaxis{suffix}": y_axis})
        subplot = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": index == 0}
        tooltip = style.tooltip_with_names(effect.parameter, value_name, length=_NAME_LENGTH)
        if axis.choices:
            _add_choices(figure, effect, star_name, subplot | tooltip)
        else:
            _add_curve(figure, effect, star_name, subplot, tooltip)
    return figure


def _ticks(axis: Axis, effect: Effect) -> dict[str, Any]:
    """Return the type and the ticks of a parameter's axis. A phone has room for few numbers."""
    if axis.choices:
        labels = style.distinct(effect.values, _CHOICE_LENGTH)
        return {"type": "linear", "tickvals": list(range(axis.choices)), "ticktext": labels}
    ticks = {"nticks": 3, "tickfont": {"size": 10}}
    if not axis.log:
        return ticks | {"type": "linear"}
    if 10 <= axis.high / axis.low < 1000:
        # Over so few decades Plotly would also label each 2 and 5, whatever ``nticks`` says.
        centres = np.geomspace(axis.low, axis.high, 5)[1::2]
        ticks["tickvals"] = [float(f"{centre:.1g}") for centre in centres]
    return ticks | {"type": "log"}


def _domain(index: int, count: int, gap: float) -> list[float]:
    """Return the part of the figure that one of ``count`` columns or rows takes."""
    gap = gap * 2 / max(count, 2)  # More than two share the room of two gaps.
    step = (1 + gap) / count
    return [index * step, min((index + 1) * step - gap, 1.0)]


def _add_choices(figure: go.Figure, effect: Effect, star_name: str, look: dict[str, Any]) -> None:
    """Draw a point with an error bar for each choice."""
    bars = {
        "array": style.rounded(2 * effect.deviation),
        "color": style.translucent(style.BLUE, 0.4),
    }
    style.add_trace(
        figure,
        "expected ± 2 deviations",
        range(len(effect.values)),
        effect.mean,
        error_y=bars,
        line_color=style.BLUE,
        **look,
    )
    best = effect.values.index(effect.params[effect.parameter])
    style.add_trace(figure, star_name, [best], [effect.mean[best]], marker=_STAR, **look)


def _add_curve(
    figure: go.Figure,
    effect: Effect,
    star_name: str,
    subplot: dict[str, Any],
    tooltip: dict[str, Any],
) -> None:
    """Draw a line in its band."""
    x = effect.values
    low = effect.mean - 2 * effect.deviation
    high = effect.mean + 2 * effect.deviation
    style.add_band(figure, "± 2 deviations", x, low, high, style.BLUE, **subplot)
    look = subplot | tooltip
    style.add_trace(figure, "expected", x, effect.mean, "lines", line_color=style.BLUE, **look)
    best = effect.params[effect.parameter]
    nearest = min(range(len(x)), key=lambda i: abs(x[i] - best))
    style.add_trace(figure, star_name, [best], [effect.mean[nearest]], marker=_STAR, **look)
