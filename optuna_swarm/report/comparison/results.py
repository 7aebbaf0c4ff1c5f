"""The result of a comparison."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from optuna_swarm.report.comparison.findings import findings, method, table
from optuna_swarm.report.comparison.page import render
from optuna_swarm.report.comparison.runs import Runs

WIDTH = 100


@dataclass(frozen=True)
class Comparison(Runs):
    """What `compare` returns.

    Attributes
    ----------
    runs : tuple of Run
        One for each sampler and seed. ``pandas.DataFrame(map(vars, runs))`` makes a table of them.
    n_trials : int
        The budget of each run.
    notes : tuple of str
        What else a reader should know, such as the size of the grid.
    test_metric : str or None
        The name of the runs' ``test_error``, such as "RMSE", if it is no error rate.
    front : BestFront or None
        With several objectives, the scale and the hypervolume of all runs' front.

    Examples
    --------
    >>> print(comparison.summary())  # doctest: +SKIP
    >>> Path("report.html").write_text(comparison.to_html(), encoding="utf-8")  # doctest: +SKIP
    """

    def summary(self) -> str:
        """Return a table of the samplers, best first, and what can be concluded from it."""
        rows = table(self)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        remarks = (textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in findings(self))
        return "\n\n".join(
            [textwrap.fill(method(self), WIDTH), "\n".join(lines), "\n".join(remarks)]
        )

    def to_html(
        self,
        title: str = "Sampler comparison",
        *,
        warnings: Sequence[str] = (),
        about_data: Sequence[str] = (),
    ) -> str:
        """Return the summary, figures and every run as one page that needs no network.

        Parameters
        ----------
        title : str
            The page's heading.
        warnings : list of str
            Reasons to doubt the result. They stand above the verdict, as plain text.
        about_data : list of str
            Lines of plain text about the data, for a section of their own.

        Returns
        -------
        str
            The HTML, of about 5 MB.
        """
        return render(self, title, warnings, about_data)
