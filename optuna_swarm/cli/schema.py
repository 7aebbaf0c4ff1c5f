"""Which columns a model learns from, and how to find them again in another file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from optuna_swarm.cli.columns import NUMERIC, Columns
from optuna_swarm.cli.errors import UserError, count, listing
from optuna_swarm.cli.files import read_table
from optuna_swarm.cli.options import Reading
from optuna_swarm.cli.table import Table, name_key


@dataclass(frozen=True)
class Schema:
    """The layout of the training file. It is part of the model file."""

    columns: list[str]  # all of them, in the file's order
    named: bool  # False where the names are made up
    target: str
    kinds: dict[str, str]  # of the columns that are features
    missing: list[str]
    keep_case: bool

    def read(self, name: str, reading: Reading) -> Columns:
        """Read another file, with its columns renamed to those of the training file."""
        table = read_table(name, reading, self.columns)
        by_name = table.named and self.named
        by_number = table.sparse and all(name.startswith("feature ") for name in self.kinds)
        table.frame = self._by_name(table) if by_name or by_number else self._by_position(table)
        return Columns(table, reading.decimal, [*self.missing, *reading.missing], self.keep_case)

    def features(self, source: Columns, *, may_retype: bool = False) -> pd.DataFrame:
        """Return floats, with NaN where missing, and category keys, with "" where missing."""
        values = {
            name: source.numbers(name, may_retype=may_retype)
            if kind == NUMERIC
            else source.categories(name)
            for name, kind in self.kinds.items()
        }
        frame = pd.DataFrame(values)
        gaps = (frame.isna() | frame.eq("")).sum()
        for numeric, remedy in (
            (True, "are filled with the training rows' median"),
            (False, "count as a category of their own"),
        ):
            counts = [
                f"{name} ({gaps[name]:,})"
                for name, kind in self.kinds.items()
                if gaps[name] and (kind == NUMERIC) == numeric
            ]
            if counts:
                source.table.notes.append(f"Missing cells in {listing(counts)} {remedy}.")
        return frame

    def _by_name(self, table: Table) -> pd.DataFrame:
        found = _match_names(self.columns, table.columns)
        if table.target is not None:
            found[self.target] = table.target
        absent = [name for name in self.kinds if name not in found]
        if absent and not table.sparse:
            raise UserError(
                f"{table.source} lacks {count(len(absent), 'column')} of the training data: "
                f"{listing(map(repr, absent))} (it has {listing(map(repr, table.columns))})"
            )
        if unknown := sorted(set(table.columns) - set(found.values())):
            table.notes.append(f"Ignored, as not in the training data: {listing(unknown)}.")
        frame = table.frame[list(found.values())].set_axis(list(found), axis=1)
        return frame.reindex(columns=[*found, *absent], fill_value=0.0)

    def _by_position(self, table: Table) -> pd.DataFrame:
        inputs = [name for name in self.columns if name != self.target]
        layouts = [self.columns, inputs] if table.target is None else [[*inputs, self.target]]
        for names in layouts:
            if len(names) == len(table.columns):
                if table.named or self.named:
                    table.notes.append("Columns are matched by position, for lack of names.")
                return table.frame.set_axis(names, axis=1)
        raise UserError(
            f"{table.source} has {count(len(table.columns), 'column')} that cannot be matched by "
            f"name; the training data had {len(inputs)} and the target: {listing(self.columns)}"
        )


def _match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """Pair equal names, then those of the rest that are spelled nearly alike, one to one."""
    exact = set(wanted) & set(present)
    rest = [name for name in present if name not in exact]
    rivals = Counter(name_key(name) for name in [*wanted, *rest] if name not in exact)
    near = {name_key(name): name for name in rest}
    return {
        name: name if name in exact else near[name_key(name)]
        for name in wanted
        if name in exact or (name_key(name) in near and rivals[name_key(name)] == 2)
    }
