"""What all HTML reports share. Each is one file that holds all that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from string import Template

from optuna_swarm.report.figures.style import go

_PLOTLY_CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "modeBarButtons": [["toImage", "zoom2d", "pan2d", "autoScale2d", "resetScale2d"]],
}

# The policy forbids all requests. `is_page` knows a report by the text before the title, so that
# text must not change.
_PAGE = Template("""\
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
$body</body>
</html>
""")


def render(title: str, body: str) -> str:
    """Return a whole page. ``title`` is plain text, and ``body`` is HTML."""
    return _PAGE.substitute(title=escape(title), body=body)


def is_page(start: bytes) -> bool:
    """Tell whether a file that begins with these bytes is a report, from any release."""
    opening = _PAGE.template.partition("$")[0]
    return start.replace(b"\r\n", b"\n").startswith(opening.encode())


def figure_div(figure: go.Figure, index: int, height: int = 450) -> str:
    """Return the HTML of a page's figure. The one whose ``index`` is 0 brings plotly.js."""
    # A figure that can be dragged would capture a phone's swipe.
    figure.update_layout(dragmode=False, margin={"t": 70, "r": 10})
    return str(
        figure.to_html(
            full_html=False,
            include_plotlyjs=index == 0,
            div_id=f"figure-{index}",
            default_height=f"{height}px",
            config=_PLOTLY_CONFIG,
        )
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    """Return the HTML of a table of plain text, whose first row has the headings."""
    headings = [escape(heading) for heading in rows[0]]
    lines = ["".join(f"<th>{heading}</th>" for heading in headings)]
    for row in rows[1:]:
        # On a narrow screen the cells are stacked, and each shows its own heading.
        pairs = zip(headings, map(escape, row), strict=True)
        lines.append("".join(f'<td data-heading="{name}">{cell}</td>' for name, cell in pairs))
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table>\n{body}\n</table>"


def bullets(lines: Sequence[str]) -> str:
    """Return the HTML of a list of plain text."""
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<ul>{items}</ul>"
