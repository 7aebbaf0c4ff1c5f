"""A comparison as one HTML page that holds all that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from string import Template

from optuna_swarm.report.comparison import findings
from optuna_swarm.report.comparison.bands import plot_comparison
from optuna_swarm.report.comparison.runs import Run, Runs
from optuna_swarm.report.comparison.spread import SIGNIFICANCE, as_losses, describe
from optuna_swarm.report.figures.front import plot_front
from optuna_swarm.report.figures.search import plot_search
from optuna_swarm.report.figures.style import go, plain, settings

MAX_POINTS = 1000
MAX_PARAMS = 8
CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "modeBarButtons": [["toImage", "zoom2d", "pan2d", "autoScale2d", "resetScale2d"]],
}

PAGE = Template("""\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; \
script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<title>$title</title>
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white;
       max-width: 1200px; margin: 2em auto; padding: 0 1em; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .3em 1em .3em 0; border-bottom: 1px solid #dde0e4;
         vertical-align: top; }
td:first-child, .runs td:nth-last-child(-n+2) { overflow-wrap: anywhere; min-width: 6em; }
.figures { display: grid; gap: 1em;
           grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr)); }
.figures > * { min-width: 0; }
.aside { color: #5c6370; font-size: 90%; }
.warning { background: #fff4e0; border-left: 4px solid #e69f00; padding: .5em .8em; }
h1, p, li { overflow-wrap: anywhere; }
@media (hover: none), (max-width: 700px) {
  .modebar-container { display: none; }
}
@media (max-width: 900px) {
  table, tbody, tr { display: block; }
  tr { padding: .5em 0; border-bottom: 1px solid #dde0e4; }
  tr:first-child { display: none; }
  td { display: grid; grid-template-columns: 8em 1fr; gap: .5em; padding: 0; border: 0;
       overflow-wrap: anywhere; }
  td:first-child { font-weight: bold; }
  td::before { content: attr(data-heading); color: #5c6370; font-weight: normal; }
}
</style>
</head>
<body>
<h1>$title</h1>
$warnings
<p><b>$verdict</b></p>
<p>$method</p>
$table
<ul>$findings</ul>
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
</body>
</html>
""")


def is_page(start: bytes) -> bool:
    """Whether a file that begins with these bytes is such a page, from this release or another."""
    opening = PAGE.template.partition("$")[0]
    return start.replace(b"\r\n", b"\n").startswith(opening.encode())


def render(comparison: Runs, title: str, warnings: Sequence[str], about_data: Sequence[str]) -> str:
    groups = findings.ranking(comparison)
    bands = [plot_comparison(comparison, "trials"), plot_comparison(comparison, "seconds")]
    figures = [*bands, *(_median_search(comparison, runs) for runs in groups.values())]
    divs = [_div(figure, index) for index, figure in enumerate(figures)]
    remarks = [escape(text) for text in findings.findings(comparison)]
    return PAGE.substitute(
        verdict=remarks.pop(0) if len(groups) > 1 else "",
        title=escape(title),
        warnings="\n".join(map(_warning, warnings)),
        about_data=_data_section(about_data),
        method=escape(findings.method(comparison)),
        table=_table(findings.table(comparison)),
        findings="".join(f"<li>{text}</li>" for text in remarks),
        value_name=comparison.value_name,
        significance=SIGNIFICANCE,
        bands="\n".join(divs[: len(bands)]),
        searches="\n".join(divs[len(bands) :]),
        runs=_table(_run_rows(comparison)),
    )


def _warning(text: str) -> str:
    return f'<p class="warning"><b>Warning:</b> {escape(text)}</p>'


def _data_section(lines: Sequence[str]) -> str:
    if not lines:
        return ""
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<h2>The data</h2>\n<ul>{items}</ul>"


def _div(figure: go.Figure, index: int) -> str:
    # A figure that can be dragged would capture a phone's swipe.
    figure.update_layout(dragmode=False, margin={"t": 70, "r": 10})
    return str(
        figure.to_html(
            full_html=False,
            include_plotlyjs=index == 0,
            div_id=f"figure-{index}",
            default_height="450px",
            config=CONFIG,
        )
    )


def _median_search(comparison: Runs, runs: list[Run]) -> go.Figure:
    sign, plot = comparison.sign, plot_front if comparison.front else plot_search
    run = sorted(runs, key=lambda run: as_losses([run.best_value], sign))[len(runs) // 2]
    figure = plot(run.study, max_points=MAX_POINTS)
    name = f"{plain(run.sampler)}, seed {run.seed}"
    if len(run.study.get_trials(deepcopy=False)) > run.n_trials:
        name += ", all stored trials"
    title = f"{figure.layout.title.text}<br><sub>{name}</sub>"
    return figure.update_layout(title_text=title, title_y=0.94)


def _run_rows(comparison: Runs) -> list[list[str]]:
    columns = findings.columns(comparison)
    rows = [["sampler", "seed", *columns, "best parameters", "study"]]
    for name, runs in findings.ranking(comparison).items():
        for run in runs:
            cells = (describe([getattr(run, key)], spec) for key, spec in columns.values())
            params = settings(run.best_params, MAX_PARAMS)
            rows.append([name, str(run.seed), *cells, params, run.study.study_name])
    return [[*row[:-2], row[-1]] for row in rows] if comparison.front else rows


def _table(rows: Sequence[Sequence[str]]) -> str:
    headings = [escape(heading) for heading in rows[0]]

    def line(row: Sequence[str]) -> str:
        pairs = zip(headings, row, strict=True)
        return "".join(f'<td data-heading="{h}">{escape(cell)}</td>' for h, cell in pairs)

    lines = ["".join(f"<th>{heading}</th>" for heading in headings), *map(line, rows[1:])]
    body = "\n".join(f"<tr>{cells}</tr>" for cells in lines)
    return f"<table>\n{body}\n</table>"
