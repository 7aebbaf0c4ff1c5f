"""Pictures of a study with several objectives: its front, and how that grew."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.fronts import BestFront
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import has_values, losses_of, on_front

TITLE = "Pareto front"
NO_TRIAL = "No trial is complete and feasible yet."
MAX_LINES = 100  # More lines than this across the objectives are a tangle.
# The axes reach beyond the front by this share of its length. Far worse trials would flatten it.
SURROUND = 0.5


def plot_front(
    study: Study | Snapshot, objectives: Sequence[int] | None = None, *, max_points: int = 2000
) -> go.Figure:
    """Plot the trials that no other beats in all objectives.

    Two objectives are drawn against each other, with the other trials behind the front. With more,
    each trial of the front is a line across the objectives, from its worst to its best in each.
    Stars mark the trial that `recommend` gives.

    Parameters
    ----------
    study : Study
        Any study of several objectives.
    objectives : pair of int, optional
        Two objectives to draw against each other, by their places in ``directions``.
    max_points : int
        The most trials of each kind to draw. More are thinned evenly.

    Examples
    --------
    >>> plot_front(study).show()  # doctest: +SKIP
    """
    snapshot = Snapshot.of(study)
    study = snapshot.study
    count = _count_objectives(study)
    style.check_max_points(max_points)
    if objectives is not None and (len(objectives) != 2 or set(objectives) - set(range(count))):
        raise ValueError(
            f"objectives must be two numbers from 0 to {count - 1}, not {objectives!r}."
        )
    trials = list(filter(has_values, snapshot.finished.values()))
    losses = losses_of(study, trials)
    best, feasible = on_front(losses), np.isfinite(losses[:, 0])
    front = sorted(compress(trials, best), key=lambda trial: trial.values)
    if not front:
        return style.empty_figure(TITLE, NO_TRIAL)
    recommended = snapshot.best_trial if snapshot.result and snapshot.result.feasible else None
    if objectives is None and count > 2:
        return _across_objectives(study, front, recommended, min(max_points, MAX_LINES))

    x, y = objectives or (0, 1)
    stars = [recommended] if recommended else []
    in_view = [*front, *stars]  # Under noise, or in a narrowed range, it need not be on the front.
    figure = style.new_figure(TITLE, _axis(study, in_view, x), _axis(study, in_view, y))
    kinds = {
        "infeasible": (compress(trials, ~feasible), style.CROSS),
        "other trials": (compress(trials, feasible & ~best), {"color": style.SKY, "opacity": 0.6}),
        f"front ({len(front):,} trials)": (front, {"color": style.RED, "size": 7}),
        "recommended": (stars, style.STAR | {"size": 17}),
    }
    for name, (members, marker) in kinds.items():
        if shown := style.thinned(list(members), max_points):
            xs, ys = ([trial.values[i] for trial in shown] for i in (x, y))
            text = [f"#{trial.number}" for trial in shown]
            style.add_trace(figure, name, xs, ys, marker=marker, text=text, hoverinfo="text+x+y")
    return figure


def plot_hypervolume(study: Study) -> go.Figure:
    """Plot the hypervolume up to each trial, as a share of the whole study's.

    A line that has levelled off means that more trials are adding little to the front.

    Parameters
    ----------
    study : Study
        Any study of several objectives.

    Examples
    --------
    >>> plot_hypervolume(study).show()  # doctest: +SKIP
    """
    title = "Hypervolume so far"
    _count_objectives(study)
    trials = study.get_trials(deepcopy=False)
    losses = losses_of(study, trials)
    shares = BestFront.of(losses).shares(losses)
    if np.isnan(shares).all():
        return style.empty_figure(title, NO_TRIAL)
    steps = [*np.flatnonzero(np.diff(np.nan_to_num(shares, nan=-1), prepend=-1)), len(trials) - 1]
    y_axis = style.titled("share of today's front") | {"tickformat": ".1~%"}
    figure = style.new_figure(title, style.titled("trial"), y_axis)
    x, line = [trials[i].number for i in steps], {"color": style.BLUE, "shape": "hv"}
    style.add_trace(figure, "hypervolume", x, shares[steps], "lines+markers", line=line)
    return figure.update_layout(showlegend=False)


def _count_objectives(study: Study) -> int:
    if len(study.directions) < 2:
        raise ValueError(
            f"Study {study.study_name!r} has one objective, so it has no front. Use plot_search."
        )
    return len(study.directions)


def _axis(study: Study, front: Sequence[FrozenTrial], objective: int) -> dict[str, object]:
    rises = study.directions[objective] == StudyDirection.MAXIMIZE
    name = style.objective_names(study)[objective]
    axis: dict[str, object] = {
        "title": {"text": f"{name} ({'higher' if rises else 'lower'} is better)", "standoff": 10}
    }
    values = [trial.values[objective] for trial in front]
    if length := max(values) - min(values):
        below, above = (SURROUND, 0.05) if rises else (0.05, SURROUND)
        axis["range"] = [min(values) - below * length, max(values) + above * length]
    return axis


def _across_objectives(
    study: Study, front: Sequence[FrozenTrial], recommended: FrozenTrial | None, limit: int
) -> go.Figure:
    in_view = [*front, recommended] if recommended else front
    losses = losses_of(study, in_view)
    heights = 1 - (losses - losses.min(axis=0)) / np.ptp(losses, axis=0).clip(min=1e-300)
    shown = style.thinned(range(len(front)), limit)
    places = list(range(losses.shape[1]))
    labels = []
    for place, name in enumerate(style.objective_names(study)):
        worst = in_view[int(losses[:, place].argmax())].values[place]
        best = in_view[int(losses[:, place].argmin())].values[place]
        labels.append(f"{name}<br>{worst:.3g} to {best:.3g}")
    thinning = f"{len(shown):,} of " if len(shown) < len(front) else ""
    figure = style.new_figure(
        f"{TITLE} ({thinning}{len(front):,} trials)",
        {"tickvals": places, "ticktext": labels},
        {"tickvals": [0, 1], "ticktext": ["worst", "best"]},
    )

    def add_lines(name: str, rows: Sequence[int], **look: object) -> None:
        """Add a line for each row. A last point without a place ends the line."""
        trials = [in_view[row] for row in rows]
        figure.add_scatter(
            name=name,
            x=[*places, None] * len(rows),
            y=style.rounded(height for row in rows for height in (*heights[row], None)),
            text=[f"#{t.number}: {value:.6g}" for t in trials for value in (*t.values, 0.0)],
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
