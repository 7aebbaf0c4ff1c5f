"""Stores a figure where optuna-dashboard reads its panels: in a study's system attributes.

The dashboard joins the attributes ``dashboard:plot_data:ID:0``, ``...:1`` and so on into one JSON
text. Its own writer stores pieces of 2,045 characters one after another, so two workers can mix
their pieces, and Ctrl-C can leave half a figure. Here a figure goes into the first piece whole,
which every storage writes in one step.
"""

from __future__ import annotations

import json
import zlib

from optuna import Study

from optuna_swarm.report.figures.style import go
from optuna_swarm.samplers import internals

_PREFIX = "dashboard:plot_data:"
# MySQL stores at most 65,535 bytes in an attribute.
_MOST_BYTES = 65_000
# A figure grows by less than this when `style.stamp` adds "As of trial N".
_BYTES_OF_STAMP = 500


class PanelStorage:
    """Reads which panels a study has, and then replaces or adds some."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._attrs = dict(internals.study_system_attrs(study))

    def has(self, panel: str) -> bool:
        return _key(panel, 0) in self._attrs

    def write(self, panel: str, figure: go.Figure) -> None:
        pieces = _split(_to_json(figure))
        for index, piece in enumerate(pieces):
            internals.set_study_system_attr(self._study, _key(panel, index), piece)
        # An attribute cannot be deleted, so the further pieces of an earlier figure are emptied.
        index = len(pieces)
        while (key := _key(panel, index)) in self._attrs:
            if self._attrs[key]:
                internals.set_study_system_attr(self._study, key, "")
            index += 1


def fits_one_attribute(figure: go.Figure) -> bool:
    """Tell whether a figure can be stored in one step, once it has been stamped."""
    return len(json.dumps(_to_json(figure))) + _BYTES_OF_STAMP <= _MOST_BYTES


def _to_json(figure: go.Figure) -> str:
    """Return JSON that Plotly does not draw again when the dashboard fetches it unchanged.

    For that the layout needs a ``datarevision``, and must have no template: Plotly compares even an
    empty template by its identity, and so finds it changed each time.
    """
    text = figure.to_json()
    parsed = json.loads(text)
    parsed["layout"].pop("template", None)
    parsed["layout"]["datarevision"] = zlib.crc32(text.encode())
    return json.dumps(parsed, separators=(",", ":"))


def _key(panel: str, index: int) -> str:
    return f"{_PREFIX}{panel}:{index}"


def _split(text: str) -> list[str]:
    """Return the text whole if it fits an attribute. A confusion matrix, for one, may not."""
    if len(json.dumps(text)) <= _MOST_BYTES:
        return [text]
    middle = len(text) // 2
    return [*_split(text[:middle]), *_split(text[middle:])]
