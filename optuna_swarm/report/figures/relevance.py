"""The picture of which features an SVM with a width per feature relies on."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.result import holds_result
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import improvements, sign_of, svm_mark

TITLE = "Feature relevance"


def plot_relevances(source: Study | Mapping[str, float], *, top: int = 20) -> go.Figure:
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
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    relevances = _stored(source) if isinstance(source, Study) else source
    if relevances is None:
        return style.empty_figure(TITLE, "No finished trial has a width per feature.")
    if _are_equal(relevances):
        return style.empty_figure(TITLE, "All features have the same width: there is no ranking.")

    names = sorted(relevances, key=lambda name: -relevances[name])[:top]
    labels = style.distinct(names)
    rows = list(range(len(names)))  # Not categories: Plotly would merge or parse some names.
    figure = style.new_figure(
        TITLE if len(relevances) <= top else f"{TITLE} (top {top} of {len(relevances):,})",
        style.titled("share of the total") | {"tickformat": ".1~%"},
        {"tickvals": rows, "ticktext": labels, "autorange": "reversed", "showgrid": False},
    )
    figure.add_bar(
        x=style.rounded(relevances[name] for name in names),
        y=rows,
        orientation="h",
        marker={"color": style.BLUE},
        hoverinfo="text+x",
        hovertext=labels,
    )
    return figure.update_layout(showlegend=False, margin={"t": 60})


def _stored(study: Study) -> Mapping[str, float] | None:
    """Return the relevances of the chosen model, or else those of the best trial; {} if equal."""
    if holds_result(study) and "relevances" in study.user_attrs:
        return dict(study.user_attrs["relevances"] or {})
    mark = svm_mark(study)
    if "features" not in mark:
        return None
    if not (records := improvements(study.get_trials(deepcopy=False), sign_of(study))):
        return None
    widths = [records[-1].params.get(f"gamma_{k}", 1.0) for k in range(len(mark["features"]))]
    weights = np.multiply(widths, mark["variances"])
    if np.ptp(widths) == 0 or not weights.any():
        return {}
    return dict(zip(mark["features"], (weights / weights.sum()).tolist(), strict=True))


def _are_equal(relevances: Mapping[str, float]) -> bool:
    """Whether one width gave all that vary the same share."""
    shares = [share for share in relevances.values() if share]
    return not shares or (len(shares) > 1 and np.allclose(shares, shares[0], rtol=1e-6, atol=0))
