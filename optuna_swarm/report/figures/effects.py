"""How the value changes along each parameter that matters."""

from __future__ import annotations

import math
from typing import Any

from optuna import Study

from optuna_swarm.advice.model import Effect
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot

TITLE = "Effects, with the others at their best"
_LEAST_IMPORTANCE = 0.02
_COLUMNS = 2
_GAPS = 0.12, 0.24  # between columns and between rows, as shares of the plot


def plot_effects(study: Study | Snapshot, *, top: int = 4, objective: int = 0) -> go.Figure:
    """Plot the value that `StudyModel` expects along the most important parameters.

    Each line runs through the best setting, in a band of two standard deviations. A model that
    cannot predict the study's own trials draws nothing.

    Parameters
    ----------
    study : Study
    top : int
        The most parameters to show.
    objective : int
        The objective's place, if there are several.

    Examples
    --------
    >>> plot_effects(study).show()  # doctest: +SKIP
    """
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    snapshot = Snapshot.of(study)
    study, model = snapshot.study, snapshot.model
    if not model.is_reliable:
        return style.empty_figure(TITLE, "The trials are too few or too noisy to show an effect.")
    shares = model.importances(objective)
    names = [name for name in shares if shares[name] >= _LEAST_IMPORTANCE][:top]
    figure = style.new_figure(TITLE, {}, {})
    blank = figure.layout.xaxis.to_plotly_json()
    n_rows = math.ceil(len(names) / _COLUMNS)
    value = style.value_name(study) if len(study.directions) == 1 else None
    star_name = "best setting" if len(study.directions) == 1 else "best in this objective"
    for i, (name, label) in enumerate(zip(names, style.distinct(names, 24), strict=True)):
        effect, suffix = model.effect(name, objective), str(i + 1) if i else ""
        axis = model.trials.space.axes[name]
        x: dict[str, Any] = {"title": {"text": label, "standoff": 10}, "anchor": f"y{suffix}"}
        x["type"] = "log" if axis.log else "linear"
        if axis.choices:
            x |= {"tickvals": [*range(axis.choices)], "ticktext": style.distinct(effect.values, 12)}
        else:
            x |= {
                "nticks": 3,
                "tickangle": 0,
                "tickfont": {"size": 10},
            }  # A phone has room for no more.
        y = style.titled("" if i % _COLUMNS else value or model.trials.labels[objective])
        y |= {"anchor": f"x{suffix}", "domain": _span(n_rows - 1 - i // _COLUMNS, n_rows, 1)}
        x["domain"] = _span(i % _COLUMNS, min(len(names), _COLUMNS), 0)
        figure.update_layout({f"xaxis{suffix}": blank | x, f"yaxis{suffix}": blank | y})
        place = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": not i}
        _draw(figure, effect, bool(axis.choices), star_name, place)
    return figure


def _span(index: int, count: int, direction: int) -> list[float]:
    """Return the part of the plot that one of ``count`` columns (direction 0) or rows takes."""
    gap = _GAPS[direction] * 2 / max(count, 2)
    step = (1 + gap) / count
    return [index * step, min((index + 1) * step - gap, 1.0)]


def _draw(
    figure: go.Figure, effect: Effect, is_choice: bool, star_name: str, place: dict[str, Any]
) -> None:
    mean, reach, best = effect.mean, 2 * effect.deviation, effect.params[effect.parameter]
    look = {"line": {"color": style.BLUE}, **place}
    if is_choice:
        x, at = list(range(len(mean))), effect.values.index(best)
        bars = {"array": style.rounded(reach), "color": style.translucent(style.BLUE, 0.4)}
        style.add_trace(figure, "expected ± 2 deviations", x, mean, error_y=bars, **look)
    else:
        x = effect.values
        at = min(range(len(x)), key=lambda i: abs(x[i] - best))
        style.add_band(figure, "± 2 deviations", x, mean - reach, mean + reach, style.BLUE, **place)
        style.add_trace(figure, "expected", x, mean, "lines", **look)
    star = {"symbol": "star", "size": 10, "color": style.ORANGE}
    where = [at if is_choice else best]
    style.add_trace(figure, star_name, where, [mean[at]], marker=star, **place)
