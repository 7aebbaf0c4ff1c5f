"""The picture of a search: trials, particle paths, local searches and optima."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.labels import format_number
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.axes import PlotAxis, choose_axes
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import improvements, sign_of, value_of
from optuna_swarm.samplers import Step, search_trace
from optuna_swarm.samplers.records import read_note

_TITLE = "Search"
# At most this many optima get a star.
_MOST_OPTIMA = 20
# More particle moves than this are a tangle.
_MOST_MOVES = 150
# The local searches are thinned until each has about this many of the figure's points.
_POINTS_PER_DESCENT = 8
_COLOURS_WORST_TO_BEST = [[0, "#c6dbef"], [0.5, "#5b9fd0"], [1, "#08306b"]]

Axes = tuple[PlotAxis, PlotAxis]


def plot_search(
    study: Study | Snapshot, params: Sequence[str] | None = None, *, max_points: int = 2000
) -> go.Figure:
    """Plot particle paths and local searches over the trials, with the optima marked.

    The largest star is the trial that :func:`~optuna_swarm.recommend` gives.

    Parameters
    ----------
    study : optuna.Study
        Any single-objective study. One from another sampler shows its trials and the best.
    params : list of str, optional
        The two parameters to show, or one to show against the objective value. By default the
        first two by name, continuous ones before others.
    max_points : int, default=2000
        The most trials to draw. A longer study is thinned evenly, and the title says so.

    Returns
    -------
    plotly.graph_objects.Figure

    Notes
    -----
    Trials are shaded by rank, and failed, pruned and infeasible ones are crosses. Smaller stars are
    the other :func:`~optuna_swarm.local_optima`, up to 20 in all. A thick line joins the improving
    steps of one local search. Thin lines are the particles' first 150 moves, of which the default
    sampler has none. With more than two parameters the picture is a projection, so points that look
    close may not be.

    Examples
    --------
    >>> plot_search(study, ["C", "gamma"]).show()  # doctest: +SKIP
    """
    snapshot = Snapshot.of(study)
    study = snapshot.study
    sign = sign_of(study)
    style.check_max_points(max_points)
    stars = _stars(snapshot)
    steps = search_trace(study)
    by_number = {step.trial.number: step.trial for step in steps}
    axes = choose_axes(study, list(by_number.values()), params)
    if axes is None:
        return style.empty_figure(_TITLE, "No trial has parameters yet.")

    steps = [
        step
        for step in steps
        if step.trial.number in snapshot.finished and _has_coordinates(axes, step.trial)
    ]
    shown = style.thinned(steps, max_points)
    figure = style.new_figure(_TITLE, axes[0].layout, axes[1].layout)
    if len(shown) < len(steps):
        figure.layout.title.text = f"{_TITLE} ({len(shown):,} of {len(steps):,} trials)"

    path_line = {"color": style.translucent(style.BLUE, 0.25), "width": 1}
    _add_paths(figure, axes, "particle paths", _particle_paths(steps), mode="lines", line=path_line)
    _add_trials(figure, axes, shown, sign)
    _add_paths(
        figure,
        axes,
        _name_of_descents(steps),
        _descents(steps, by_number, sign, max_points),
        mode="lines+markers",
        line={"color": style.RED, "width": 2},
        marker={"size": 5},
    )
    if snapshot.result and not snapshot.result.feasible:
        figure.layout.title.text += ". No feasible trial yet"
    _add_optima(figure, axes, stars)
    return figure


def _stars(snapshot: Snapshot) -> list[FrozenTrial]:
    """Return the result's trial and then the other optima, or none if the result is infeasible."""
    optima = snapshot.optima[:_MOST_OPTIMA]
    return [snapshot.finished[optimum.trial_number] for optimum in optima if optimum.feasible]


def _has_coordinates(axes: Axes, trial: FrozenTrial) -> bool:
    return all(math.isfinite(axis.coordinate(trial)) for axis in axes)


def _coordinates(axes: Axes, trials: Sequence[FrozenTrial | None]) -> dict[str, Any]:
    """Return Plotly's ``x`` and ``y``; None in place of a trial breaks the line."""
    return {
        key: style.rounded(None if trial is None else axis.coordinate(trial) for trial in trials)
        for key, axis in zip("xy", axes, strict=True)
    }


def _particle_paths(steps: Sequence[Step]) -> list[list[FrozenTrial]]:
    """Return each particle's first moves; later ones are shown as trials only.

    The default sampler has no paths, since it places each particle anew or beside the best trial.
    Its trials are those whose note has a source.
    """
    moves = [s for s in steps if s.phase == "particle" and not read_note(s.trial).source]
    paths = defaultdict(list)
    for step in moves[:_MOST_MOVES]:
        paths[step.particle].append(step.trial)
    return list(paths.values())


def _name_of_descents(steps: Sequence[Step]) -> str:
    """Return the legend of the local searches, which names BFGS if all of them used it."""
    claims = (read_note(step.trial).claim for step in steps if step.search is not None)
    are_bfgs = all("bfgs" in claim.plan.method for claim in claims if claim)
    return "BFGS descents" if are_bfgs else "local searches"


def _descents(
    steps: Sequence[Step], by_number: dict[int, FrozenTrial], sign: int, max_points: int
) -> list[list[FrozenTrial]]:
    """Return the start of each local search, and the line steps that improved on it."""
    searches: dict[int, list[FrozenTrial]] = {}
    for step in steps:
        if step.phase != "probe" and step.search in by_number:
            searches.setdefault(step.search, [by_number[step.search]]).append(step.trial)
    kept = style.thinned(list(searches.values()), max(max_points // _POINTS_PER_DESCENT, 2))
    return [
        style.thinned(improvements(trials, sign), max(max_points // len(kept), 2))
        for trials in kept
    ]


def _add_paths(
    figure: go.Figure, axes: Axes, name: str, paths: list[list[FrozenTrial]], **look: Any
) -> None:
    joined = [trial for path in paths if len(path) > 1 for trial in (*path, None)]
    if joined:
        figure.add_scatter(name=name, hoverinfo="skip", **_coordinates(axes, joined), **look)


def _add_trials(figure: go.Figure, axes: Axes, steps: Sequence[Step], sign: int) -> None:
    """Colour trials by rank, since a few terrible values would flatten a scale of values."""
    usable = [step for step in steps if not math.isnan(value_of(step.trial))]
    usable.sort(key=lambda step: -sign * value_of(step.trial))  # The best are drawn on top.
    if usable:
        values = np.array([value_of(step.trial) for step in usable])
        ranks = np.searchsorted(-sign * values, -sign * values)  # Equal values share a rank.
        ticks = np.unique(style.thinned(ranks.tolist(), 5))
        figure.add_scatter(
            name="trials",
            mode="markers",
            marker={
                "size": 6,
                "color": ranks.tolist(),
                "colorscale": _COLOURS_WORST_TO_BEST,
                "colorbar": {
                    "title": {"text": "value, by rank", "side": "right"},
                    "thickness": 12,
                    "outlinewidth": 0,
                    "tickvals": ticks.tolist(),
                    "ticktext": [format_number(values[tick], ",.4g") for tick in ticks],
                },
            },
            **_points(axes, usable),
        )
    if others := [step for step in steps if math.isnan(value_of(step.trial))]:
        points = _points(axes, others)
        figure.add_scatter(name="no usable value", mode="markers", marker=style.CROSS, **points)


def _points(axes: Axes, steps: Sequence[Step]) -> dict[str, Any]:
    """Return the coordinates and the tooltips of a trace of trials."""
    return {
        "hoverinfo": "text+x+y",
        "text": [f"#{step.trial.number} {_origin(step)}: {_outcome(step.trial)}" for step in steps],
        **style.tooltip_with_names(axes[0].name, axes[1].name, with_text=True),
        **_coordinates(axes, [step.trial for step in steps]),
    }


def _origin(step: Step) -> str:
    """Return what placed a trial. For a local search's trial, the phase says more."""
    source = read_note(step.trial).source
    return step.phase if source is None or step.search is not None else source.value


def _outcome(trial: FrozenTrial) -> str:
    if trial.state != TrialState.COMPLETE or trial.value is None:
        return trial.state.name
    text = format_number(trial.value)
    is_infeasible = math.isfinite(trial.value) and math.isnan(value_of(trial))
    return f"{text}, infeasible" if is_infeasible else text


def _add_optima(figure: go.Figure, axes: Axes, optima: Sequence[FrozenTrial]) -> None:
    ranked = [
        (rank, trial) for rank, trial in enumerate(optima, 1) if _has_coordinates(axes, trial)
    ]
    ranked.reverse()  # The best is drawn on top.
    if ranked:
        figure.add_scatter(
            name="optima" if len(ranked) > 1 else "best",
            mode="markers",
            marker=style.STAR | {"size": [19 if rank == 1 else 15 for rank, _ in ranked]},
            hoverinfo="skip",
            **_coordinates(axes, [trial for _, trial in ranked]),
        )
    # Plotly shows the tooltip of the smallest marker under the mouse, which is never a star. An
    # annotation comes before any marker, so a blank one carries each star's tooltip.
    for rank, trial in ranked:
        x, y = (axis.annotation_coordinate(trial) for axis in axes)
        name = "best" if rank == 1 else f"optimum {rank}"
        text = f"{name}, #{trial.number}: {_outcome(trial)}"
        figure.add_annotation(
            x=x, y=y, text=" ", width=12, height=12, showarrow=False, hovertext=text
        )
