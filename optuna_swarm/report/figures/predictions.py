"""The picture of a regression: predicted against actual values."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go

TITLE = "Predicted against actual"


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
    ends = style.rounded([min(x[shown].min(), y[shown].min()), max(x[shown].max(), y[shown].max())])
    figure.add_scatter(
        name="exact", x=ends, y=ends, mode="lines", line={"color": style.GREY, "dash": "dash"}
    )
    groups = [("rows", shown, style.BLUE)]
    if intervals is not None:
        low, high = np.asarray(intervals, dtype=float)[shown].T
        inside = (low <= x[shown]) & (x[shown] <= high)
        groups = [
            ("in its interval", shown[inside], style.BLUE),
            ("outside", shown[~inside], style.RED),
        ]
    for label, rows, colour in groups:
        figure.add_scatter(
            name=label,
            x=style.rounded(x[rows]),
            y=style.rounded(y[rows]),
            mode="markers",
            marker={"color": style.translucent(colour, 0.6), "size": 6},
        )
    return figure
