"""Rankings as bars: the features that a model relies on, and the parameters that matter."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import holds_result, svm_attr, svm_mark

RELEVANCE_TITLE = "Feature relevance"
_IMPORTANCE_TITLE = "Parameter importance over the whole space"
_UNSURE_IMPORTANCE_TITLE = "Parameter importance: only a guess so far"
# Fewer trials give a ranking that is mostly chance.
FEWEST_FOR_IMPORTANCES = 10


def plot_relevances(source: Study | Snapshot | Mapping[str, float], *, top: int = 20) -> go.Figure:
    """Plot the most relevant features as bars.

    Parameters
    ----------
    source : optuna.Study or dict
        An estimator's ``result_study_`` or ``feature_relevances_``, or a study of per-feature
        widths. For any other study, and for equal widths, the figure says why it has no bars.
    top : int, default=20
        The most features to show.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_relevances({"length": 0.7, "width": 0.3}).data[0].x
    (0.7, 0.3)
    """
    style.check_top(top)
    if isinstance(source, Study | Snapshot):
        relevances = _relevances_of(Snapshot.of(source))
    else:
        relevances = source
    if relevances is None:
        return style.empty_figure(RELEVANCE_TITLE, "No finished trial has a width per feature.")
    if _are_equal(relevances):
        reason = "All features have the same width: there is no ranking."
        return style.empty_figure(RELEVANCE_TITLE, reason)
    return _bars(RELEVANCE_TITLE, {"relevance": relevances}, top)


def plot_importances(study: Study | Snapshot, *, top: int = 20) -> go.Figure:
    """Plot the importances of :class:`~optuna_swarm.StudyModel` as bars, one for each objective.

    If the model cannot predict the study's own trials, the title calls the ranking a guess.

    Parameters
    ----------
    study : optuna.Study
        Any study with at least 10 complete trials.
    top : int, default=20
        The most parameters to show.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_importances(study).show()  # doctest: +SKIP
    """
    style.check_top(top)
    snapshot = Snapshot.of(study)
    model = snapshot.model
    if not model.is_possible or len(model.trials.complete) < FEWEST_FOR_IMPORTANCES:
        reason = f"No ranking before {FEWEST_FOR_IMPORTANCES} complete trials."
        return style.empty_figure(_IMPORTANCE_TITLE, reason)
    names = style.objective_names(snapshot.study)
    rankings = {name: model.importances(objective) for objective, name in enumerate(names)}
    title = _IMPORTANCE_TITLE if model.is_reliable else _UNSURE_IMPORTANCE_TITLE
    return _bars(title, rankings, top)


def _bars(title: str, rankings: Mapping[str, Mapping[str, float]], top: int) -> go.Figure:
    """Draw some rankings of the same names, each in its own colour and under its key."""

    def largest_share(name: str) -> float:
        return max(shares.get(name, 0.0) for shares in rankings.values())

    names = sorted(next(iter(rankings.values())), key=largest_share, reverse=True)
    if len(names) > top:
        title += f" (top {top} of {len(names):,})"
    labels = style.distinct(names)[:top]
    names = names[:top]
    # The axis is of positions and not of categories, since Plotly would merge or parse some names.
    positions = list(range(len(names)))
    figure = style.new_figure(
        title,
        style.titled("share of the total") | {"tickformat": ".1~%"},
        {"tickvals": positions, "ticktext": labels, "autorange": "reversed", "showgrid": False},
    )
    colours = cycle([style.BLUE, style.RED, *style.PALETTE[2:]])
    for legend, shares in rankings.items():
        figure.add_bar(
            name=legend,
            x=style.rounded(shares.get(name) for name in names),
            y=positions,
            orientation="h",
            marker={"color": next(colours)},
            hoverinfo="text+x",
            hovertext=[style.in_tooltip(name) for name in names],
        )
    # The whole row shows a name's tooltip, since a short bar is hard to point at.
    return figure.update_layout(showlegend=len(rankings) > 1, hovermode="y")


def _relevances_of(snapshot: Snapshot) -> Mapping[str, float] | None:
    """Return the relevances of the chosen model, or else those of the best trial's widths.

    They are empty if the widths are equal, and None if no trial has a width for each feature.
    """
    study = snapshot.study
    if holds_result(study) and "relevances" in study.user_attrs:
        return dict(svm_attr(study, "relevances"))
    mark = svm_mark(study)
    if not mark.get("features") or snapshot.result is None:
        return None
    params = snapshot.result.params
    widths = [params.get(f"gamma_{k}", 1.0) for k in range(len(mark["features"]))]
    weights = np.multiply(widths, mark["variances"])
    if np.ptp(widths) == 0 or not weights.any():
        return {}
    return dict(zip(mark["features"], (weights / weights.sum()).tolist(), strict=True))


def _are_equal(relevances: Mapping[str, float]) -> bool:
    """Tell whether all features that vary have the same share, as they do under one width."""
    shares = [share for share in relevances.values() if share]
    return not shares or (len(shares) > 1 and np.allclose(shares, shares[0], rtol=1e-6, atol=0))
