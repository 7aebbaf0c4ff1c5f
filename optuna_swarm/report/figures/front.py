"""Pictures of a study with several objectives: its front, and how that grew."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from optuna_swarm.labels import format_number
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.hypervolume import BestFront
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import has_values, losses_of, on_front

_TITLE = "Pareto front"
_NO_TRIAL = "No trial is complete and feasible yet."
# More lines than this across the objectives are a tangle.
_MOST_LINES = 100
# An axis reaches beyond the front's worst value by the first share of the front's length, and
# beyond its best by the second. Showing all the worse trials would flatten the front.
_MARGIN_BEYOND_WORST = 0.5
_MARGIN_BEYOND_BEST = 0.05


def plot_front(
    study: Study | Snapshot, objectives: Sequence[int] | None = None, *, max_points: int = 2000
) -> go.Figure:
    """Plot the trials that no other beats in all objectives.

    Two objectives are drawn against each other, with the other trials behind the front. With more,
    each trial of the front is a line across the objectives, from its worst to its best in each.
    Stars mark the trial that :func:`~optuna_swarm.recommend` gives.

    Parameters
    ----------
    study : optuna.Study
        Any study of several objectives.
    objectives : pair of int, optional
        Two objectives to draw against each other, by their positions in ``directions``.
    max_points : int, default=2000
        The most trials of each kind to draw. More are thinned evenly.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_front(study).show()  # doctest: +SKIP
    """
    snapshot = Snapshot.of(study)
    study = snapshot.study
    _check_several_objectives(study)
    style.check_max_points(max_points)
    n_objectives = len(study.directions)
    if objectives is not None and (
        len(objectives) != 2 or not set(objectives) <= set(range(n_objectives))
    ):
        raise ValueError(
            f"objectives must be two numbers from 0 to {n_objectives - 1}, not {objectives!r}."
        )
    trials = list(filter(has_values, snapshot.finished.values()))
    losses = losses_of(study, trials)
    is_on_front = on_front(losses)
    is_feasible = np.isfinite(losses[:, 0])
    front = sorted(compress(trials, is_on_front), key=lambda trial: trial.values)
    if not front:
        return style.empty_figure(_TITLE, _NO_TRIAL)
    recommended = snapshot.best_trial if snapshot.result and snapshot.result.feasible else None
    if objectives is None and n_objectives > 2:
        return _parallel_coordinates(study, front, recommended, min(max_points, _MOST_LINES))

    x, y = objectives or (0, 1)
    stars = [recommended] if recommended else []
    # Under noise, or in a narrowed range, the recommended trial need not be on the front.
    in_view = [*front, *stars]
    figure = style.new_figure(_TITLE, _axis(study, in_view, x), _axis(study, in_view, y))
    names = style.whole_objective_names(study)
    tooltip = style.tooltip_with_names(names[x], names[y], with_text=True)

    def add_points(name: str, members: Iterable[FrozenTrial], marker: dict[str, Any]) -> None:
        if shown := style.thinned(list(members), max_points):
            style.add_trace(
                figure,
                name,
                [trial.values[x] for trial in shown],
                [trial.values[y] for trial in shown],
                marker=marker,
                text=[f"#{trial.number}" for trial in shown],
                hoverinfo="text+x+y",
                **tooltip,
            )

    add_points("infeasible", compress(trials, ~is_feasible), style.CROSS)
    others = compress(trials, is_feasible & ~is_on_front)
    add_points("other trials", others, {"color": style.SKY, "opacity": 0.6})
    add_points(f"front ({len(front):,} trials)", front, {"color": style.RED, "size": 7})
    add_points("recommended", stars, style.STAR | {"size": 17})
    return figure


def plot_hypervolume(study: Study) -> go.Figure:
    """Plot the hypervolume up to each trial, as a share of the whole study's.

    A line that has levelled off means that more trials are adding little to the front.

    Parameters
    ----------
    study : optuna.Study
        Any study of several objectives.

    Returns
    -------
    plotly.graph_objects.Figure

    Notes
    -----
    The hypervolume is the size of the region that a front beats. Each objective is scaled so that
    the front runs from 0 to 1, and the region ends at 1.1. Only complete, feasible trials with
    finite values count. Past four objectives it is estimated, to about 1%. It is measured at no
    more than 100 places along the trials.

    Examples
    --------
    >>> plot_hypervolume(study).show()  # doctest: +SKIP
    """
    title = "Hypervolume so far"
    _check_several_objectives(study)
    trials = study.get_trials(deepcopy=False)
    losses = losses_of(study, trials)
    shares = BestFront.of(losses).shares(losses)
    if np.isnan(shares).all():
        return style.empty_figure(title, _NO_TRIAL)
    # Only the trials at which the share changes are drawn, and the last one.
    changes = np.flatnonzero(np.diff(np.nan_to_num(shares, nan=-1), prepend=-1))
    shown = [*changes, len(trials) - 1]
    y_axis = style.titled("share of today's front") | {"tickformat": ".1~%"}
    figure = style.new_figure(title, style.titled("trial"), y_axis)
    numbers = [trials[position].number for position in shown]
    line = {"color": style.BLUE, "shape": "hv"}
    style.add_trace(figure, "hypervolume", numbers, shares[shown], "lines+markers", line=line)
    return figure.update_layout(showlegend=False)


def _check_several_objectives(study: Study) -> None:
    if len(study.directions) < 2:
        raise ValueError(
            f"Study {study.study_name!r} has one objective, so it has no front. Use plot_search."
        )


def _axis(study: Study, in_view: Sequence[FrozenTrial], objective: int) -> dict[str, Any]:
    """Return the settings of an objective's axis, whose range holds the trials ``in_view``."""
    is_maximised = study.directions[objective] == StudyDirection.MAXIMIZE
    name = style.objective_names(study)[objective]
    axis = style.labelled(f"{name} ({'higher' if is_maximised else 'lower'} is better)")
    values = [trial.values[objective] for trial in in_view]
    if length := max(values) - min(values):
        below = _MARGIN_BEYOND_WORST if is_maximised else _MARGIN_BEYOND_BEST
        above = _MARGIN_BEYOND_BEST if is_maximised else _MARGIN_BEYOND_WORST
        axis["range"] = [min(values) - below * length, max(values) + above * length]
    return axis


def _parallel_coordinates(
    study: Study, front: Sequence[FrozenTrial], recommended: FrozenTrial | None, max_lines: int
) -> go.Figure:
    """Draw each trial as a line across the objectives, which each run from worst to best."""
    in_view = [*front, recommended] if recommended else front
    losses = losses_of(study, in_view)
    heights = 1 - (losses - losses.min(axis=0)) / np.ptp(losses, axis=0).clip(min=1e-300)
    shown = style.thinned(range(len(front)), max_lines)
    objectives = list(range(losses.shape[1]))
    labels = []
    for objective, name in enumerate(style.objective_names(study)):
        worst = in_view[int(losses[:, objective].argmax())].values[objective]
        best = in_view[int(losses[:, objective].argmin())].values[objective]
        labels.append(f"{name}<br>{format_number(worst, ',.3g')} to {format_number(best, ',.3g')}")
    count = f"{len(shown):,} of {len(front):,}" if len(shown) < len(front) else f"{len(front):,}"
    figure = style.new_figure(
        f"{_TITLE} ({count} trials)",
        {"tickvals": objectives, "ticktext": labels},
        {"tickvals": [0, 1], "ticktext": ["worst", "best"]},
    )

    def add_lines(name: str, rows: Sequence[int], **look: object) -> None:
        """Add a line for each row, all in one trace. A point of None ends each line."""
        texts = []
        for row in rows:
            trial = in_view[row]
            texts += [f"#{trial.number}: {format_number(value)}" for value in trial.values]
            texts.append("")
        figure.add_scatter(
            name=name,
            x=[*objectives, None] * len(rows),
            y=style.rounded(height for row in rows for height in (*heights[row], None)),
            text=texts,
            hoverinfo="text",
            mode="lines+markers",
            **look,
        )

    faint = {"color": style.translucent(style.RED, 0.35), "width": 1}
    add_lines("front", shown, line=faint, marker={"size": 4, "color": style.RED})
    if recommended:
        bold = {"color": style.BLACK, "width": 2}
        add_lines("recommended", [len(front)], line=bold, marker=style.STAR | {"size": 14})
    return figure
