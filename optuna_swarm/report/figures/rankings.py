"""Rankings as bars: the features that a model relies on, and the parameters that matter."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.trials import attr, holds_result, svm_mark

RELEVANCE = "Feature relevance"
IMPORTANCE = "Parameter importance over the whole space"
UNSURE_IMPORTANCE = "Parameter importance: only a guess so far"
LEAST_TRIALS = 10  # Fewer give a ranking that is mostly chance.


def plot_relevances(source: Study | Snapshot | Mapping[str, float], *, top: int = 20) -> go.Figure:
    """Plot the most relevant features as bars.

    Parameters
    ----------
    source : Study or dict
        An estimator's ``result_study_`` or ``feature_relevances_``, or a study of per-feature
        widths. For any other study, and for equal widths, the figure says why it has no bars.
    top : int
        The most features to show.

    Examples
    --------
    >>> plot_relevances({"length": 0.7, "width": 0.3}).data[0].x
    (0.7, 0.3)
    """
    relevances = _stored(Snapshot.of(source)) if isinstance(source, Study | Snapshot) else source
    if relevances is None:
        return _bars(RELEVANCE, {}, top, "No finished trial has a width per feature.")
    shares = {} if _are_equal(relevances) else {"relevance": relevances}
    return _bars(RELEVANCE, shares, top, "All features have the same width: there is no ranking.")


def plot_importances(study: Study | Snapshot, *, top: int = 20) -> go.Figure:
    """Plot the importances of `StudyModel` as bars, one for each objective.

    If the model cannot predict the study's own trials, the title calls the ranking a guess.

    Parameters
    ----------
    study : Study
    top : int
        The most parameters to show.

    Examples
    --------
    >>> plot_importances(study).show()  # doctest: +SKIP
    """
    snapshot = Snapshot.of(study)
    model = snapshot.model
    if not model.is_possible or len(model.trials.complete) < LEAST_TRIALS:
        return _bars(IMPORTANCE, {}, top, f"No ranking before {LEAST_TRIALS} complete trials.")
    names = style.objective_names(snapshot.study)
    shares = {name: model.importances(place) for place, name in enumerate(names)}
    return _bars(IMPORTANCE if model.is_reliable else UNSURE_IMPORTANCE, shares, top, "")


def _bars(
    title: str, shares: Mapping[str, Mapping[str, float]], top: int, why_not: str
) -> go.Figure:
    """Draw each ranking of the same names in its own colour. Without any, say ``why_not``."""
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    if not shares:
        return style.empty_figure(title, why_not)
    rankings = list(shares.values())
    ranked = sorted(rankings[0], key=lambda name: -max(each.get(name, 0.0) for each in rankings))
    labels = style.distinct(ranked)[:top]
    rows = list(range(len(labels)))  # Not categories: Plotly would merge or parse some names.
    figure = style.new_figure(
        title if len(ranked) <= top else f"{title} (top {top} of {len(ranked):,})",
        style.titled("share of the total") | {"tickformat": ".1~%"},
        {"tickvals": rows, "ticktext": labels, "autorange": "reversed", "showgrid": False},
    )
    for kind, colour in zip(shares, cycle([style.BLUE, style.RED, *style.PALETTE[2:]])):
        figure.add_bar(
            name=kind,
            x=style.rounded(shares[kind].get(name) for name in ranked[:top]),
            y=rows,
            orientation="h",
            marker={"color": colour},
            hoverinfo="text+x",
            hovertext=labels,
        )
    return figure.update_layout(showlegend=len(shares) > 1)


def _stored(snapshot: Snapshot) -> Mapping[str, float] | None:
    """Return the relevances of the chosen model, or else those of the best trial; {} if equal."""
    study = snapshot.study
    if holds_result(study) and "relevances" in study.user_attrs:
        return dict(attr(study, "relevances"))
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
