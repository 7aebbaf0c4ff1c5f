"""Pictures of a model's answers for test rows, against what they should be."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go

TITLE = "Predicted against actual"
_MOST_NUMBERED_CLASSES = 20


def plot_predictions(
    actual: ArrayLike,
    predicted: ArrayLike,
    intervals: ArrayLike | None = None,
    *,
    name: str = "value",
    max_points: int = 2000,
) -> go.Figure:
    """Plot each row's prediction against its true value, with the line where they are equal.

    Parameters
    ----------
    actual, predicted : array of shape (n,)
        Of rows that the model has not seen.
    intervals : array of shape (n, 2), optional
        From ``predict_interval``. Rows that fall outside theirs are marked.
    name : str
        What is predicted.
    max_points : int
        The most rows to draw. More are thinned evenly, and the title says so.

    Examples
    --------
    >>> plot_predictions([1.0, 2.0], [1.1, 1.8]).data[1].y
    (1.1, 1.8)
    """
    style.check_max_points(max_points)
    x, y = np.asarray(actual, dtype=float), np.asarray(predicted, dtype=float)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"actual and predicted must be equally long, not {x.shape} and {y.shape}.")
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(known):
        return style.empty_figure(TITLE, "No row has both values.")
    shown = np.array(style.thinned(known.tolist(), max_points))
    figure = style.new_figure(
        TITLE if len(shown) == len(known) else f"{TITLE} ({len(shown):,} of {len(known):,})",
        style.titled(f"actual {name}"),
        style.titled(f"predicted {name}"),
    )
    ends = [min(x[shown].min(), y[shown].min()), max(x[shown].max(), y[shown].max())]
    style.add_trace(figure, "exact", ends, ends, "lines", line_color=style.GREY, line_dash="dash")
    groups = [("rows", shown, style.BLUE)]
    if intervals is not None:
        low, high = np.asarray(intervals, dtype=float)[shown].T
        inside = (low <= x[shown]) & (x[shown] <= high)
        groups = [
            ("in its interval", shown[inside], style.BLUE),
            ("outside", shown[~inside], style.RED),
        ]
    for label, rows, colour in groups:
        style.add_trace(figure, label, x[rows], y[rows], marker_color=colour, marker_opacity=0.6)
    return figure


def plot_confusion(matrix: ArrayLike, classes: Sequence[object]) -> go.Figure:
    """Plot a confusion matrix, with each cell shaded by its share of the actual class.

    Parameters
    ----------
    matrix : array of shape (n_classes, n_classes)
        Counts, with a row for each actual class, as from scikit-learn's ``confusion_matrix``.
    classes : list
        The labels.

    Examples
    --------
    >>> plot_confusion([[8, 2], [0, 5]], ["ham", "spam"]).data[0].z
    ([0.8, 0.2], [0.0, 1.0])
    """
    counts = np.asarray(matrix)
    if counts.shape != (len(classes),) * 2:
        raise ValueError(f"matrix has shape {counts.shape}, but there are {len(classes)} classes.")
    places = list(range(len(classes)))  # Not categories: Plotly would merge or parse some names.
    ticks = {"tickvals": places, "ticktext": style.distinct(classes), "showgrid": False}
    figure = style.new_figure(
        "Confusion matrix of the test rows",
        style.titled("answer") | ticks,
        style.titled("actual class") | ticks | {"autorange": "reversed"},
    )
    figure.add_heatmap(
        z=(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).round(3).tolist(),
        text=counts.tolist(),
        texttemplate="%{text}" if len(classes) <= _MOST_NUMBERED_CLASSES else "",
        hovertemplate="%{text} rows, %{z:.0%} of the class<extra></extra>",
        colorscale=[[0, "white"], [1, style.SKY]],
        zmin=0,
        zmax=1,
        showscale=False,
    )
    return figure.update_layout(showlegend=False)
