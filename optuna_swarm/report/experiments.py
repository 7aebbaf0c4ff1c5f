"""A series of experiments as one HTML page: the findings, the progress and each effect."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from itertools import groupby
from string import Template
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.algorithms.base import Array
from optuna_swarm.report import page
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import has_values, losses_of, on_front

_BODY = Template("""\
$findings
$planned
$figures
""")
_PROGRESS = "The line follows the best result so far among the rows that meet the limits."
_MODELLED = (
    "Each dot is an experiment, whatever its other parameters were. The line is what a model "
    "expects with the others as in the best row, in a band of two standard deviations. In a "
    "mixture, the other amounts make way."
)
_UNMODELLED = (
    "Each dot is an experiment, whatever its other parameters were. They are too few or too noisy "
    "for a model to tell one parameter's effect from another's."
)


def render(
    title: str,
    study: Study,
    model: StudyModel,
    rows: Sequence[int],
    findings: Sequence[str],
    planned: Sequence[Sequence[str]],
) -> str:
    """Return the page.

    ``rows`` has each trial's row in the sheet. ``findings`` are lines, of which the indented ones
    form lists. ``planned`` is the table of the next experiments, with its header.
    """
    drawing = _Drawing(study, model, rows)
    objectives = range(len(study.directions)) if drawing.trials else ()
    progress = [drawing.progress(objective) for objective in objectives]
    if len(objectives) > 1:
        progress += [drawing.trade_off(objective) for objective in objectives[1:]]
    sections = [("Progress", _PROGRESS, progress)] if progress else []
    for objective in objectives:
        effects = [drawing.effect(name, objective) for name in drawing.parameters(objective)]
        heading = f"Effects on {(study.metric_names or ['the result'])[objective]}"
        sections.append((heading, _MODELLED if model.is_reliable else _UNMODELLED, effects))

    parts, count = [], 0
    for heading, explanation, figures in sections:
        divs = "\n".join(_div(figure, index) for index, figure in enumerate(figures, count))
        count += len(figures)
        parts.append(f'<h2>{escape(heading)}</h2>\n<p class="aside">{explanation}</p>')
        parts.append(f'<div class="figures">{divs}</div>')
    body = _BODY.substitute(
        findings=_paragraphs(findings),
        planned=f"<h2>Next experiments</h2>\n{page.table(planned)}" if len(planned) > 1 else "",
        figures="\n".join(parts),
    )
    return page.render(title, body)


class _Drawing:
    """The figures of the measured experiments, in the order of their rows."""

    def __init__(self, study: Study, model: StudyModel, rows: Sequence[int]) -> None:
        measured = filter(has_values, study.get_trials(deepcopy=False))
        self.trials: list[FrozenTrial] = sorted(measured, key=lambda trial: rows[trial.number])
        self._model = model
        self._rows = np.array([rows[trial.number] for trial in self.trials])
        self._values = np.array([trial.values for trial in self.trials])
        self._losses = losses_of(study, self.trials)  # NaN beyond a limit
        self._is_feasible = np.isfinite(self._losses[:, 0])
        self._signs = [-1 if each == StudyDirection.MAXIMIZE else 1 for each in study.directions]
        self._names = style.objective_names(study)

    def parameters(self, objective: int) -> list[str]:
        """Return those that vary, the most important first if a model can tell."""
        if self._model.is_reliable:
            return list(self._model.importances(objective))
        return [name for name, each in self.trials[0].distributions.items() if not each.single()]

    def progress(self, objective: int) -> go.Figure:
        x_axis = style.titled("row") | ({"dtick": 1} if np.ptp(self._rows) < 10 else {})
        figure = self._dots(self._names[objective], x_axis, self._rows, objective)
        best = self._signs[objective] * np.fmin.accumulate(self._losses[:, objective])
        line = {"color": style.RED, "shape": "hv"}
        style.add_trace(figure, "best so far", self._rows, best, "lines", line=line)
        return figure

    def trade_off(self, objective: int) -> go.Figure:
        x, is_best = self._values[:, 0], on_front(self._losses)
        x_axis = {"title": {"text": self._names[0], "standoff": 10}}
        figure = self._dots("The trade-off", x_axis, x, objective)
        ring = {"symbol": "circle-open", "size": 12, "color": style.RED}
        y = self._values[is_best, objective]
        style.add_trace(figure, "beaten by none", x[is_best], y, marker=ring, hoverinfo="skip")
        return figure

    def effect(self, name: str, objective: int) -> go.Figure:
        distribution, x_axis = self.trials[0].distributions[name], style.titled(name)
        x = [trial.params[name] for trial in self.trials]
        choices = distribution.choices if isinstance(distribution, CategoricalDistribution) else ()
        if choices:
            x = [choices.index(value) for value in x]
            x_axis |= {"tickvals": [*range(len(choices))], "ticktext": style.distinct(choices, 14)}
            x_axis["range"] = [-0.5, len(choices) - 0.5]
        elif getattr(distribution, "log", False):
            x_axis["type"] = "log"
            if max(x) >= 30 * min(x):  # the ticks between the decades would read 2, 3, 4
                x_axis["dtick"] = 1
        figure = self._dots(style.plain(name), x_axis, np.array(x), objective)
        if not self._model.is_reliable:
            return figure
        effect = self._model.effect(name, objective)
        mean, reach = effect.mean, 2 * effect.deviation
        if choices:
            beside = [choices.index(value) + 0.15 for value in effect.values]
            bars = {"array": style.rounded(reach), "color": style.translucent(style.RED, 0.4)}
            style.add_trace(figure, "expected", beside, mean, error_y=bars, marker_color=style.RED)
        else:
            along = effect.values
            style.add_band(
                figure, "", along, mean - reach, mean + reach, style.RED, showlegend=False
            )
            style.add_trace(figure, "expected", along, mean, "lines", line_color=style.RED)
        return figure

    def _dots(self, title: str, x_axis: dict[str, Any], x: Array, objective: int) -> go.Figure:
        y_axis = {"title": {"text": self._names[objective], "standoff": 10}}
        figure = style.new_figure(title, x_axis, y_axis)
        for name, is_shown, marker in (
            ("measured", self._is_feasible, {"color": style.BLUE, "opacity": 0.6}),
            ("beyond a limit", ~self._is_feasible, style.CROSS),
        ):
            if is_shown.any():
                text = [f"row {row}" for row in self._rows[is_shown]]
                look: dict[str, Any] = {"marker": marker, "text": text, "hoverinfo": "text+x+y"}
                style.add_trace(
                    figure, name, x[is_shown], self._values[is_shown, objective], **look
                )
        return figure


def _div(figure: go.Figure, index: int) -> str:
    # Below the figure, the legend would meet the names of choices.
    figure.update_layout(legend={"y": 1.02, "yanchor": "bottom"})
    return page.figure_div(figure, index, height=380)


def _paragraphs(lines: Sequence[str]) -> str:
    parts = []
    for is_list, group in groupby(filter(None, lines), lambda line: line.startswith(" ")):
        texts = [escape(line.strip()) for line in group]
        if is_list:
            parts.append(f"<ul>{''.join(f'<li>{text}</li>' for text in texts)}</ul>")
        else:
            parts += [f"<p>{text}</p>" for text in texts]
    return "\n".join(parts)
