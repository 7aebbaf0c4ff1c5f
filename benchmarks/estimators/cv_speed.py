"""``CVAccuracy`` beside ``cross_val_score(SVC)`` on the same 10 folds: value and CPU time.

python -m benchmarks cv_speed
"""

from __future__ import annotations

import time

from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, load, print_table
from benchmarks.papers.data import to_unit_range
from optuna_swarm.svm import CVAccuracy

POINTS = [  # set, log2 C, log2 gamma
    ("iris", 3, -1),
    ("wine", 3, -3),
    ("vehicle", 0, -3),
    ("vehicle", 7, -3),
    ("german_numer", 0, -5),
    ("german_numer", 9, -7),
    ("german_numer", 19, -9),
    ("dna", 3, -7),
]


def run(name: str, log_C: int, log_gamma: int) -> list[float]:
    data = load(f"uci/{name}")
    X, y = to_unit_range(data["X"]), data["y"]
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    params = {"C": 2.0**log_C, "gamma": 2.0**log_gamma}
    start = time.process_time()
    ours = CVAccuracy(X, y, cv=folds).evaluate(**params).value  # The set-up is timed too.
    middle = time.process_time()
    theirs = cross_val_score(SVC(**params), X, y, cv=folds).mean()
    return [ours, theirs, middle - start, time.process_time() - middle]


def main() -> None:
    results, table = Results("svm_cv_speed"), []
    for name, c, g in POINTS:
        ours, theirs, our_time, their_time = results.get(run, name, c, g)
        values = f"{ours:.4f}", f"{theirs:.4f}", f"{their_time:.2f}", f"{their_time / our_time:.1f}"
        table.append([name, f"2^{c}", f"2^{g}", *values])
    print_table(["set", "C", "gamma", "CVAccuracy", "SVC", "SVC's seconds", "speed-up"], table)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
