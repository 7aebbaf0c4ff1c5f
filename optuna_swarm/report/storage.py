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


class PanelStorage:
    """Reads which panels a study has, and then replaces or adds some."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._attrs = dict(internals.study_system_attrs(study))

    def has(self, panel: str) -> bool:
        return _key(panel, 0) in self._attrs

    def write(self, panel: str, figure: go.Figure) -> None:
        # The dashboard draws all panels again on each poll, unless their revision is the same.
        figure.layout.datarevision = None
        figure.layout.datarevision = zlib.crc32(figure.to_json().encode())
        pieces = _split(figure.to_json())
        for index, piece in enumerate(pieces):
            internals.set_study_system_attr(self._study, _key(panel, index), piece)
        # An attribute cannot be deleted, so the further pieces of an earlier figure are emptied.
        index = len(pieces)
        while (key := _key(panel, index)) in self._attrs:
            if self._attrs[key]:
                internals.set_study_system_attr(self._study, key, "")
            index += 1


def fits_one_attribute(figure: go.Figure) -> bool:
    room_for_stamp_and_revision = 500
    return len(json.dumps(figure.to_json())) + room_for_stamp_and_revision <= _MOST_BYTES


def _key(panel: str, index: int) -> str:
    return f"{_PREFIX}{panel}:{index}"


def _split(text: str) -> list[str]:
    """Return the text whole if it fits an attribute. A confusion matrix, for one, may not."""
    if len(json.dumps(text)) <= _MOST_BYTES:
        return [text]
    middle = len(text) // 2
    return [*_split(text[:middle]), *_split(text[middle:])]
