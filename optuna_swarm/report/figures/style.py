"""What all figures share: Plotly itself, the layout, colours, and ways to keep a figure small.

Figures are also drawn by the older plotly.js of optuna-dashboard, and sent to it on every poll.
So they hold plain lists of rounded numbers, and no template.
"""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from optuna import Study

from optuna_swarm.labels import shortened
from optuna_swarm.report.figures.digits import shared_digits

try:
    import plotly.graph_objects as go
except ImportError as error:
    raise ImportError("optuna_swarm.report needs Plotly: run `pip install plotly`.") from error

__all__ = ["go"]

T = TypeVar("T")
Numbers = Iterable[float | None]

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, RED, GREEN, PINK = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
ORANGE, SKY, BLACK, GREY = "#e69f00", "#56b4e9", "#222222", "#8a8f98"
PALETTE = (RED, BLUE, GREEN, PINK, ORANGE, SKY, GREY, BLACK)
CROSS = {"size": 6, "symbol": "x-thin", "line": {"color": GREY, "width": 1}}  # no usable value

MAX_LABEL_LENGTH = 40
STAMP_HEIGHT = 18  # pixels
STAR = {"symbol": "star", "color": "#ffd23f", "opacity": 1, "line": {"color": BLACK, "width": 1}}


def new_figure(title: str, x: dict[str, Any], y: dict[str, Any]) -> go.Figure:
    """Return an empty figure with the given axis settings."""
    axis = {
        "gridcolor": "#eceef1",
        "zeroline": False,
        "showline": True,
        "linecolor": GREY,
        "automargin": True,
        "exponentformat": "e",
    }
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
            "legend": {"orientation": "h", "x": 0, "y": -0.2, "yanchor": "top"},
            "showlegend": True,
            "hovermode": "closest",
            "uirevision": title,  # The dashboard keeps the user's zoom when a panel is refreshed.
        }
    )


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
    return distinct([text])[0]


def number(value: object, spec: str = ".6g") -> str:
    return format(value, spec) if isinstance(value, float) else str(value)


def settings(params: Mapping[str, object], most: int) -> str:
    """List the first few parameters with their values. The text is not escaped."""
    pairs = [f"{name} = {number(value)}" for name, value in params.items()]
    return ", ".join(pairs[:most]) + f" and {len(pairs) - most} more" * (len(pairs) > most)


def titled(text: object) -> dict[str, Any]:
    """Return the settings of an axis with this title."""
    return {"title": {"text": plain(text), "standoff": 10}}


def value_name(study: Study) -> str:
    """Return what the study calls its objective value."""
    return study.metric_names[0] if study.metric_names else "objective value"


def objective_names(study: Study) -> list[str]:
    """Return a label for each objective."""
    return distinct(study.metric_names or [f"objective {i}" for i in range(len(study.directions))])


def value_axis(study: Study, values: Iterable[float]) -> dict[str, Any]:
    """Return an axis for objective values, logarithmic if they span more than three decades."""
    finite = [value for value in values if math.isfinite(value)]
    positive = [value for value in finite if value > 0]
    wide = bool(positive) and min(finite) >= 0 and max(positive) > 1e3 * min(positive)
    return titled(value_name(study)) | {"type": "log" if wide else "linear"}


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
    if max_points < 2:
        raise ValueError(f"max_points must be at least 2, not {max_points}.")


def translucent(colour: str, alpha: float) -> str:
    """Turn ``"#rrggbb"`` into a colour with the given opacity."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{alpha})"
