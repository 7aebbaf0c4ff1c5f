"""Bringing an older model file up to the newest format. Its description has had these:

1. One SVM, on numbers and categories.
2. Adds the columns' ranges, and the words that are no gaps.
3. Adds dates, durations, marks of gaps and mean targets.
4. Stores all that a cell's text leaves open: the decimal mark, a date's century and time zone,
   and whether NA is a category.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from optuna_swarm.data.ranges import Ranges

# Formats up to 3 took the century from the clock, which gave this while they were written.
_FIRST_YEAR = 1976


def upgraded(description: dict[str, Any]) -> dict[str, Any]:
    """Return a description of the newest format with which the model gives the same answers."""
    if description["format"] >= 4:
        return description
    schema = dict(description["schema"])
    learnt = {"gaps": []} | description["preprocessing"]

    if "numbers" in learnt and "ranges" not in learnt:
        # No cell counts as wild, and a column is usual within two standard deviations.
        scales = [
            learnt["numbers"][name] for name in schema["columns"] if name in learnt["numbers"]
        ]
        mean = np.array([each["mean"] for each in scales], dtype=float)
        spread = 2 * np.array([each["scale"] for each in scales], dtype=float)
        learnt["ranges"] = Ranges.spanning(np.array([mean - spread, mean + spread])).to_json()

    # The first files of format 3 had only `day_first`, and read all dates in UTC.
    day_firsts = schema.pop("day_first", {})
    old_forms = schema.get("dates", {})
    schema["dates"] = {}
    for name in (name for name, kind in schema["kinds"].items() if kind == "date"):
        day_first, offset = old_forms.get(name, (day_firsts.get(name), 0.0))
        schema["dates"][name] = {
            "order": {True: "dmy", False: "mdy", None: None}[day_first],
            "first_year": _FIRST_YEAR,
            "offset": offset,
            "follows_summer_time": False,
        }

    # Without a stored decimal mark, the cells of each new table decide, as they did.
    schema["decimals"] = {}
    keys = learnt.get("categories", {}) | {n: m["keys"] for n, m in learnt.get("means", {}).items()}
    schema["letter_codes"] = [name for name in keys if {"na", "NA"} & set(keys[name])]
    return description | {"schema": schema, "preprocessing": learnt}


def upgraded_regressor(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a regressor's arrays with what their format 1 lacked: a floor, and a local scale.

    A classifier's arrays need no upgrade, since their later formats only add optional parts.
    """
    if np.array_equal(arrays.get("format", 0), 1):
        return {**arrays, "floor": np.empty(0), "scale_columns": np.empty(0, dtype=np.int64)}
    return arrays
