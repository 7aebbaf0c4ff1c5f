"""Pictures of a model's answers for test rows, against what they should be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optuna_swarm.labels import shortened
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go

_PREDICTIONS_TITLE = "Predicted against actual"
# If a class has a longer name, or all names together are longer than three such, the columns of a
# confusion matrix are numbered. Names along its foot would leave no room for the cells.
_LONGEST_HEADING = 20
# Up to this many classes, a row is tall enough for a name on two lines.
_MOST_CLASSES_ON_TWO_LINES = 12
# Up to this many classes, each row has a label and each cell shows its count.
_MOST_LABELLED_CLASSES = 20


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
    actual : array of shape (n,)
        The true values of rows that the model has not seen.
    predicted : array of shape (n,)
        The model's predictions for those rows.
    intervals : array of shape (n, 2), optional
        The bounds from ``predict_interval``. Rows that fall outside theirs are marked.
    name : str, default="value"
        What is predicted.
    max_points : int, default=2000
        The most rows to draw. More are thinned evenly, and the title says so.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_predictions([1.0, 2.0], [1.1, 1.8]).data[1].y
    (1.1, 1.8)
    """
    style.check_max_points(max_points)
    x = np.asarray(actual, dtype=float)
    y = np.asarray(predicted, dtype=float)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"actual and predicted must be equally long, not {x.shape} and {y.shape}.")
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(known):
        return style.empty_figure(_PREDICTIONS_TITLE, "No row has both values.")
    shown = np.array(style.thinned(known.tolist(), max_points))
    title = _PREDICTIONS_TITLE
    if len(shown) < len(known):
        title += f" ({len(shown):,} of {len(known):,})"
    x_name = f"actual {name}"
    y_name = f"predicted {name}"
    figure = style.new_figure(title, style.titled(x_name), style.titled(y_name))
    ends = [min(x[shown].min(), y[shown].min()), max(x[shown].max(), y[shown].max())]
    style.add_trace(figure, "exact", ends, ends, "lines", line_color=style.GREY, line_dash="dash")

    def add_points(label: str, rows: NDArray[np.intp], colour: str) -> None:
        marker = {"color": colour, "opacity": 0.6}
        tooltip = style.tooltip_with_names(x_name, y_name)
        style.add_trace(figure, label, x[rows], y[rows], marker=marker, **tooltip)

    if intervals is None:
        add_points("rows", shown, style.BLUE)
    else:
        low, high = np.asarray(intervals, dtype=float)[shown].T
        is_inside = (low <= x[shown]) & (x[shown] <= high)
        add_points("in its interval", shown[is_inside], style.BLUE)
        add_points("outside", shown[~is_inside], style.RED)
    return figure


def plot_confusion(matrix: ArrayLike, classes: Sequence[object]) -> go.Figure:
    """Plot a confusion matrix, with each cell shaded by its share of the actual class.

    If the names are long, the columns are numbered and the rows bear both. A cell's tooltip has
    the whole names.

    Parameters
    ----------
    matrix : array of shape (n_classes, n_classes)
        Counts, with a row for each actual class, as from scikit-learn's ``confusion_matrix``.
    classes : list
        The labels, in the order of the rows and columns.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_confusion([[8, 2], [0, 5]], ["ham", "spam"]).data[0].z
    ([0.8, 0.2], [0.0, 1.0])
    """
    counts = np.asarray(matrix)
    if counts.shape != (len(classes),) * 2:
        raise ValueError(f"matrix has shape {counts.shape}, but there are {len(classes)} classes.")
    column_labels, row_labels = _confusion_labels(classes)
    figure = style.new_figure(
        "Confusion matrix of the test rows",
        style.titled("answer") | _class_ticks(column_labels),
        style.titled("actual class") | _class_ticks(row_labels) | {"autorange": "reversed"},
    )
    figure.add_heatmap(
        z=(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).round(3).tolist(),
        text=counts.tolist(),
        texttemplate="%{text}" if len(classes) <= _MOST_LABELLED_CLASSES else "",
        customdata=_cell_names(classes, counts),
        hovertemplate="%{customdata}%{text} rows, %{z:.0%} of the class<extra></extra>",
        colorscale=[[0, "white"], [1, style.SKY]],
        zmin=0,
        zmax=1,
        showscale=False,
    )
    return figure.update_layout(showlegend=False)


def _confusion_labels(classes: Sequence[object]) -> tuple[list[str], list[str]]:
    """Return the labels of the columns and of the rows. Long names give numbered columns."""
    names = shortened(classes, style.MAX_LABEL_LENGTH)
    lengths = [len(name) for name in names]
    if max(lengths, default=0) <= _LONGEST_HEADING and sum(lengths) <= 3 * _LONGEST_HEADING:
        labels = [style.escaped(name) for name in names]
        return labels, labels
    numbers = [f"({number})" for number in range(1, len(names) + 1)]
    row_labels = []
    for number, name in zip(numbers, names, strict=True):
        lines = [f"{number} {name}"]
        if len(name) > _LONGEST_HEADING and len(names) <= _MOST_CLASSES_ON_TWO_LINES:
            lines = _on_two_lines(lines[0])
        row_labels.append("<br>".join(map(style.escaped, lines)))
    return numbers, row_labels


def _on_two_lines(text: str) -> list[str]:
    """Split a text after the space or underscore nearest to its middle, if one is near."""
    middle = len(text) // 2
    breaks = [i + 1 for i, letter in enumerate(text) if letter in " _"]
    near = [i for i in breaks if abs(i - middle) <= len(text) // 6]
    split = min(near, key=lambda i: abs(i - middle), default=middle)
    return [text[:split], text[split:]]


def _class_ticks(labels: list[str]) -> dict[str, Any]:
    """Return the ticks of an axis of classes. Of many classes, only some are labelled."""
    step = math.ceil(len(labels) / _MOST_LABELLED_CLASSES) or 1
    # The axis is of positions and not of categories, since Plotly would merge or parse some names.
    return {
        "tickvals": list(range(0, len(labels), step)),
        "ticktext": labels[::step],
        "tickfont": {"size": 10},
        "showgrid": False,
    }


def _cell_names(classes: Sequence[object], counts: NDArray[Any]) -> list[list[str]]:
    """Return the start of each cell's tooltip, with the whole names of its two classes.

    Empty cells off the diagonal get none, which keeps a figure of many classes small.
    """
    names = [style.in_tooltip(label) for label in classes]
    texts = [[""] * len(names) for _ in names]
    for row, column in np.argwhere(counts):
        texts[row][column] = f"{names[row]}<br>taken for<br>{names[column]}<br>"
    for row, name in enumerate(names):
        texts[row][row] = f"{name}<br>found: "
    return texts
