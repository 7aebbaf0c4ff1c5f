"""What every benchmark needs: the data, a resumable result file and a table printer."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna

RESULTS = Path(__file__).parent / "results"
IMAGES = Path(__file__).parent.parent / "docs" / "images"

optuna.logging.set_verbosity(optuna.logging.ERROR)


def data_folder() -> Path:
    folder = os.environ.get("OPTUNA_SWARM_DATA")
    if not folder:
        raise SystemExit("Set OPTUNA_SWARM_DATA to the folder of benchmark data.")
    return Path(folder)


def load(name: str) -> dict[str, np.ndarray]:
    """Return the arrays of a set such as ``"uci/wine"``."""
    with np.load(data_folder() / f"{name}.npz", allow_pickle=False) as arrays:
        return dict(arrays)


class Results:
    """Finished runs, one JSON line each, in ``results/NAME.jsonl``. Delete it to start again."""

    def __init__(self, name: str) -> None:
        RESULTS.mkdir(exist_ok=True)
        self._path = RESULTS / f"{name}.jsonl"
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self._done = {tuple(key): result for key, result in map(json.loads, lines)}

    def get(self, run: Callable[..., Any], *key: str | int | float) -> Any:
        """Return ``run(*key)``, computing it only if it is not on file."""
        if key not in self._done:
            line = json.dumps([key, run(*key)])
            with self._path.open("a") as file:
                file.write(line + "\n")
            self._done[key] = json.loads(line)[1]
        return self._done[key]

    def items(self) -> Iterable[tuple[tuple, Any]]:
        return self._done.items()


class Tally:
    """Counts a run's evaluations, and ends it at the first success or when the budget is spent."""

    class Over(Exception):
        pass

    def __init__(self, budget: int) -> None:
        self.result = np.inf
        """The evaluation that succeeded."""
        self._budget, self._spent = budget, 0

    def count(self, success: bool) -> None:
        self._spent += 1
        if success:
            self.result = self._spent
        if success or self._spent >= self._budget:
            raise self.Over


def counts_cell(counts: Sequence[float]) -> str:
    """Return the median of some runs' results, and how many of them succeeded."""
    median = np.median(counts)
    return f"{f'{median:.0f}' if median < np.inf else '-'} ({np.isfinite(counts).sum()})"


def geometric_mean(numbers: Sequence[float] | np.ndarray) -> float:
    return float(np.exp(np.log(numbers).mean()))


def mean_cell(numbers: Sequence[float] | np.ndarray, sign: str = "") -> str:
    """Return the mean of independent numbers and, if there are several, its standard error."""
    mean = f"{np.mean(numbers):{sign}.3f}"
    if len(numbers) < 2:
        return mean
    return f"{mean} ± {np.std(numbers, ddof=1) / len(numbers) ** 0.5:.3f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)
