"""What a tuned estimator's study is for and, in the study of its result, what that result is."""

from __future__ import annotations

import textwrap
from typing import Any

from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go

_LINE_LENGTH = 48  # fits a panel of half a laptop's width
_MOST_LINES = 4


def holds_result(study: Study) -> bool:
    return study.user_attrs.get("result_study") == study.study_name


def plot_result(study: Study) -> go.Figure:
    """Show the chosen model and its estimate or, for another stage's study, where they are.

    Parameters
    ----------
    study : Study
        One of the ``studies_`` of `SwarmSVC` or `SwarmSVR`, or a study of ``optuna-swarm tune``.

    Examples
    --------
    >>> plot_result(model.result_study_).show()  # doctest: +SKIP
    """
    attrs = study.user_attrs
    if "stage" not in attrs:
        return style.empty_figure("Result", "No tuned estimator made this study.")
    if holds_result(study):
        title, facts = "Result", {**(attrs.get("estimate") or {}), **(attrs.get("result") or {})}
        facts = dict(sorted(facts.items(), key=lambda fact: fact[0] != "verdict"))
    else:
        title = "One stage of the search"
        where = attrs.get("result_study")
        facts = {"result": f"in study {where}" if where else "not yet chosen"}
    # The attribute ends by pointing to another one, which this figure has followed.
    sentences = attrs["stage"].split(". ")
    facts["this study"] = ". ".join(text for text in sentences if "result_study" not in text)
    lines = [line for name, value in facts.items() for line in _lines(name, value)]
    figure = style.new_figure(title, {"visible": False}, {"visible": False, "range": [0, 1]})
    figure.update_xaxes(range=[0, 1]).update_layout(showlegend=False, dragmode=False)
    figure.add_scatter(
        x=[0],
        y=[1],
        text=["<br>".join(lines)],
        mode="text",
        textposition="bottom right",
        textfont={"size": 14},
        hoverinfo="skip",
    )
    return figure.update_layout(margin={"l": 16, "r": 0, "t": 50, "b": 0})


def _lines(name: str, value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    lines = textwrap.wrap(
        f"{name if '_' in name else name[:1].upper() + name[1:]}: {text}",
        _LINE_LENGTH,
        max_lines=_MOST_LINES,
        break_on_hyphens=False,
    )
    first, *rest = map(style.escaped, lines)
    label, _, start = first.partition(":")
    return [f"<b>{label}</b>:{start}", *(f"    {line}" for line in rest)]
