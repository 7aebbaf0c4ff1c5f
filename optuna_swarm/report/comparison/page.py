"""A comparison as an HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from string import Template

from optuna_swarm.report import page
from optuna_swarm.report.comparison import summary
from optuna_swarm.report.comparison.bands import plot_comparison
from optuna_swarm.report.comparison.runs import ComparisonData, Run
from optuna_swarm.report.comparison.spread import SIGNIFICANCE, as_loss, describe
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.digits import format_value
from optuna_swarm.report.figures.front import plot_front
from optuna_swarm.report.figures.search import plot_search
from optuna_swarm.report.figures.style import go

# The most trials in the figure of one search.
_MOST_POINTS = 1000
# The most parameters that the table of runs lists.
_MOST_PARAMS = 8

_BODY = Template("""\
$warnings
<p><b>$verdict</b></p>
<p>$method</p>
$table
$remarks
<p class="aside">"To best" counts up to the first trial within 0.01% of the run's own best value,
so it is small for a run that stalls early. A difference is beyond the spread if a two-sided
Mann-Whitney test over the seeds gives p &lt; $significance, with no correction for the number of
samplers.</p>
$about_data
<h2>Progress</h2>
<p class="aside">Lines are medians over seeds, and bands the middle half. Click a name in a legend
to hide it. With a mouse, a figure's toolbar zooms in and shows the whole range.</p>
<div class="figures">$bands</div>
<h2>Where each sampler looked</h2>
<p class="aside">The run with the median $value_name.</p>
<div class="figures">$searches</div>
<h2>Every run</h2>
<div class="runs">$runs</div>
""")


def render_page(
    comparison: ComparisonData, title: str, warnings: Sequence[str], about_data: Sequence[str]
) -> str:
    """Return the page. The arguments are those of `Comparison.to_html`."""
    by_sampler = summary.ranking(comparison)
    bands = [plot_comparison(comparison, "trials"), plot_comparison(comparison, "seconds")]
    searches = [_median_search(comparison, runs) for runs in by_sampler.values()]
    divs = [page.figure_div(figure, index) for index, figure in enumerate([*bands, *searches])]
    remarks = summary.remarks(comparison)
    verdict = remarks.pop(0) if len(by_sampler) > 1 else ""
    body = _BODY.substitute(
        warnings="\n".join(map(_warning, warnings)),
        verdict=escape(verdict),
        method=escape(summary.method(comparison)),
        table=page.table(summary.table(comparison)),
        remarks=page.bullets(remarks),
        significance=SIGNIFICANCE,
        about_data=f"<h2>The data</h2>\n{page.bullets(about_data)}" if about_data else "",
        bands="\n".join(divs[: len(bands)]),
        value_name=comparison.value_name,
        searches="\n".join(divs[len(bands) :]),
        runs=page.table(_table_of_runs(comparison)),
    )
    return page.render(title, body)


def _warning(text: str) -> str:
    return f'<p class="warning"><b>Warning:</b> {escape(text)}</p>'


def _median_search(comparison: ComparisonData, runs: list[Run]) -> go.Figure:
    """Draw the search of that run of one sampler whose best value is the median."""
    run = sorted(runs, key=lambda run: as_loss(run.best_value, comparison.sign))[len(runs) // 2]
    plot = plot_front if comparison.front else plot_search
    figure = plot(run.study, max_points=_MOST_POINTS)
    subtitle = f"{style.plain(run.sampler)}, seed {run.seed}"
    if len(run.study.get_trials(deepcopy=False)) > run.n_trials:
        subtitle += ", all stored trials"
    title = f"{figure.layout.title.text}<br><sub>{subtitle}</sub>"
    return figure.update_layout(title_text=title, title_y=0.94)


def _table_of_runs(comparison: ComparisonData) -> list[list[str]]:
    """Return the headings, then a row for each run. A front has no best parameters to show."""
    columns = summary.columns(comparison)
    headings = ["sampler", "seed", *(column.heading for column in columns)]
    if not comparison.front:
        headings.append("best parameters")
    rows = [[*headings, "study"]]
    for runs in summary.ranking(comparison).values():
        for run in runs:
            row = [run.sampler, str(run.seed)]
            row += [describe([getattr(run, column.field)], column.spec) for column in columns]
            if not comparison.front:
                pairs = [f"{name} = {format_value(v)}" for name, v in run.best_params.items()]
                row.append(style.listed(pairs, _MOST_PARAMS))
            rows.append([*row, run.study.study_name])
    return rows
