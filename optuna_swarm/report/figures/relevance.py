"""The picture of which features an SVM with a width per feature relies on."""

from __future__ import annotations

from collections.abc import Mapping

from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import improvements, sign_of

TITLE = "Feature relevance"


def plot_relevances(source: Study | Mapping[str, float], *, top: int = 20) -> go.Figure:
    """Plot the most relevant features as bars.

    Parameters
    ----------
    source : Study or dict
        A study of per-feature widths, or ``SwarmSVC.feature_relevances_``. For any other study
        the figure says that it has no such widths.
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
    if not relevances:
        return style.empty_figure(TITLE, "No finished trial has a width per feature.")

    names = sorted(relevances, key=lambda name: -relevances[name])[:top]
    labels = [style.plain(name) for name in names]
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


def _stored(study: Study) -> dict[str, float] | None:
    """Read the best trial's relevances, by the format in which the SVM objectives mark a study."""
    mark = study.user_attrs.get("swarm_svm", {})
    if "features" not in mark:
        return None
    records = improvements(study.get_trials(deepcopy=False), sign_of(study))
    if not records:
        return None
    params, variances = records[-1].params, mark["variances"]
    weights = [params.get(f"gamma_{k}", 1.0) * variance for k, variance in enumerate(variances)]
    total = sum(weights) or 1.0
    return {name: weight / total for name, weight in zip(mark["features"], weights, strict=True)}
