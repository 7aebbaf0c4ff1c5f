"""What all figures share: Plotly itself, the layout, colours, and ways to keep a figure small.

Figures are also drawn by the older plotly.js of optuna-dashboard, and sent to it on every poll.
So they hold plain lists of rounded numbers, and no template.
"""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from optuna import Study

from optuna_swarm.labels import PLAIN_DIGITS, shortened
from optuna_swarm.report.figures.digits import shared_digits

try:
    import plotly.graph_objects as go
except ImportError as error:
    raise ImportError("optuna_swarm.report needs Plotly: run `pip install plotly`.") from error

__all__ = ["go"]

T = TypeVar("T")
Numbers = Iterable[float | None]

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE = "#0072b2"
RED = "#d55e00"
GREEN = "#009e73"
PINK = "#cc79a7"
ORANGE = "#e69f00"
SKY = "#56b4e9"
BLACK = "#222222"
GREY = "#8a8f98"
PALETTE = (RED, BLUE, GREEN, PINK, ORANGE, SKY, GREY, BLACK)

# The markers of a trial without a usable value, and of a best trial.
CROSS = {"size": 6, "symbol": "x-thin", "line": {"color": GREY, "width": 1}}
STAR = {"symbol": "star", "color": "#ffd23f", "opacity": 1, "line": {"color": BLACK, "width": 1}}

# A longer name is shortened on an axis or in a legend.
MAX_LABEL_LENGTH = 40
# The height in pixels of the line that `stamp` adds.
STAMP_HEIGHT = 18
# Over more decades than this, a log axis of four ticks has only powers of ten.
_FEW_DECADES = 3
# A tooltip wraps a name into lines of this length. Only a name of more than ten lines is shortened.
_TOOLTIP_LINE_LENGTH = 50
_LONGEST_IN_TOOLTIP = 10 * _TOOLTIP_LINE_LENGTH


def new_figure(title: str, x: dict[str, Any], y: dict[str, Any]) -> go.Figure:
    """Return an empty figure with the given axis settings."""
    axis = {
        "gridcolor": "#eceef1",
        "zeroline": False,
        "showline": True,
        "linecolor": GREY,
        "automargin": True,
        # Plotly's own format would write 20,000 as 0.2e+5 or 20k.
        "tickformat": f",.{PLAIN_DIGITS}~g",
    }
    x = _log_ticks(x, is_horizontal=True) | x
    y = _log_ticks(y, is_horizontal=False) | y
    legend_y = -0.32 if "tickangle" in x else -0.2  # Slanted labels push the axis's title down.
    return go.Figure(
        layout={
            "template": {},
            "title": {"text": title, "x": 0.02, "y": 0.97, "yanchor": "top", "font_size": 13},
            "xaxis": axis | x,
            "yaxis": axis | y,
            "font": {"color": BLACK},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "margin": {"l": 60, "r": 20, "t": 50, "b": 50},
            "legend": {"orientation": "h", "x": 0, "y": legend_y, "yanchor": "top"},
            "showlegend": True,
            "hovermode": "closest",
            "uirevision": title,  # The dashboard keeps the user's zoom when a panel is refreshed.
        }
    )


def _log_ticks(axis: dict[str, Any], *, is_horizontal: bool) -> dict[str, Any]:
    """Return the settings that keep the labels of a log axis apart, or none for another axis.

    Over few decades Plotly labels ticks between the powers of ten too, and lets those overlap.
    """
    if axis.get("type") != "log":
        return {}
    ticks = {"nticks": 4}
    has_only_powers = "range" in axis and np.ptp(axis["range"]) > _FEW_DECADES
    if is_horizontal and not has_only_powers:
        ticks["tickangle"] = 45
    return ticks


def empty_figure(title: str, reason: str) -> go.Figure:
    """Return a figure with no data that says why."""
    figure = new_figure(title, {"visible": False}, {"visible": False})
    figure.add_annotation(text=reason, showarrow=False, xref="paper", yref="paper", x=0.5, y=0.5)
    return figure


def stamp(figure: go.Figure, trial_number: int) -> None:
    """Put "As of trial N" above the title.

    A touch screen always shows Plotly's buttons on that line, so the rarely used ones are removed.
    """
    note = f'<span style="font-size:11px;color:#666">As of trial {trial_number}</span>'
    figure.update_layout(
        title_text=f"{note}<br>{figure.layout.title.text}",
        title_y=0.955,
        margin_t=figure.layout.margin.t + STAMP_HEIGHT,
        modebar_remove=["select", "lasso", "zoomin", "zoomout", "autoscale"],
    )


def add_trace(
    figure: go.Figure, name: str, x: Numbers, y: Numbers, mode: str = "markers", **look: Any
) -> None:
    """Add points or a line. None and NaN leave a gap."""
    figure.add_scatter(name=name, x=rounded(x), y=rounded(y), mode=mode, **look)


def add_band(
    figure: go.Figure, name: str, x: Any, low: Any, high: Any, colour: str, **look: Any
) -> None:
    """Shade what lies between two lines or levels."""
    low, high, _ = np.broadcast_arrays(low, high, x)
    shade = {"fill": "toself", "fillcolor": translucent(colour, 0.15), "hoverinfo": "skip"}
    add_trace(figure, name, [*x, *x[::-1]], [*low, *high[::-1]], "none", **shade | look)


def escaped(text: str) -> str:
    """Stop Plotly from reading a user's text as HTML, TeX or a template."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def distinct(texts: Iterable[object], length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Shorten and escape users' names, so that no two look alike."""
    return list(map(escaped, shortened(texts, length)))


def plain(text: object) -> str:
    """Shorten and escape one name."""
    return distinct([text])[0]


def in_tooltip(name: object) -> str:
    """Escape a name for a tooltip, where it is wrapped into lines instead of being shortened."""
    text = shortened([name], _LONGEST_IN_TOOLTIP)[0]
    lines = textwrap.wrap(text, _TOOLTIP_LINE_LENGTH, drop_whitespace=False)
    return "<br>".join(map(escaped, lines))


def tooltip_with_names(
    x_name: str, y_name: str, *, length: int = MAX_LABEL_LENGTH, with_text: bool = False
) -> dict[str, Any]:
    """Return a trace's settings for a tooltip with its axes' whole names, if either is shortened.

    ``length`` is that of the axes' titles. ``with_text`` puts the point's own text first.
    """
    names = [x_name, y_name]
    if shortened(names, length) == names:
        return {}
    lines = ["%{text}"] if with_text else []
    lines += [f"{in_tooltip(x_name)}: %{{x}}", f"{in_tooltip(y_name)}: %{{y}}"]
    return {"hovertemplate": "<br>".join(lines) + "<extra></extra>"}


def listed(items: Sequence[str], most: int) -> str:
    """Join the first few items with commas, and count the others."""
    text = ", ".join(items[:most])
    return f"{text} and {len(items) - most} more" if len(items) > most else text


def titled(name: object) -> dict[str, Any]:
    """Return the settings of an axis whose title is a user's name."""
    return labelled(plain(name))


def labelled(label: str) -> dict[str, Any]:
    """Return the settings of an axis whose title is escaped already."""
    return {"title": {"text": label, "standoff": 10}}


def value_name(study: Study) -> str:
    """Return what the study calls its objective value."""
    return study.metric_names[0] if study.metric_names else "objective value"


def whole_objective_names(study: Study) -> list[str]:
    """Return what the study calls each of its objectives."""
    return study.metric_names or [f"objective {i}" for i in range(len(study.directions))]


def objective_names(study: Study) -> list[str]:
    """Return a label for each objective, shortened and escaped."""
    return distinct(whole_objective_names(study))


def value_axis(study: Study, values: Iterable[float]) -> dict[str, Any]:
    """Return an axis for objective values, logarithmic if they span more than three decades."""
    finite = [value for value in values if math.isfinite(value)]
    positive = [value for value in finite if value > 0]
    is_wide = bool(positive) and min(finite) >= 0 and max(positive) > 1e3 * min(positive)
    return titled(value_name(study)) | {"type": "log" if is_wide else "linear"}


def rounded(values: Numbers) -> list[float | None]:
    """Keep seven digits beyond those that all numbers share. Leave a gap for one not finite."""
    numbers = [float(v) if v is not None and math.isfinite(v) else None for v in values]
    finite = [number for number in numbers if number is not None] or [0.0]
    digits = 7 + shared_digits(max(map(abs, finite)), max(finite) - min(finite))
    return [None if number is None else float(f"{number:.{digits}g}") for number in numbers]


def thinned(items: Sequence[T], limit: int) -> list[T]:
    """Return at most ``limit`` evenly spaced items, the first and the last among them."""
    if len(items) <= limit:
        return list(items)
    return [items[index] for index in np.linspace(0, len(items) - 1, limit).round().astype(int)]


def check_max_points(max_points: int) -> None:
    """Refuse a ``max_points`` that leaves no room for the first point and the last."""
    if max_points < 2:
        raise ValueError(f"max_points must be at least 2, not {max_points}.")


def check_top(top: int) -> None:
    """Refuse a ``top`` that would show nothing."""
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")


def translucent(colour: str, alpha: float) -> str:
    """Turn ``"#rrggbb"`` into a colour with the given opacity."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{alpha})"
