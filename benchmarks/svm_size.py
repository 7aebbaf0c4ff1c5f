"""``SwarmSVC()`` beside one ``SVC()`` fit as the rows grow: CPU time, peak memory and test error.

python -m benchmarks.svm_size [ROWS ...]
"""

from __future__ import annotations

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from sklearn.datasets import make_classification
from sklearn.svm import SVC

from benchmarks.common import Results, print_table
from optuna_swarm.svm import SwarmSVC

TEST_ROWS = 5000


def measure(method: str, rows: int) -> list[float]:
    X, y = make_classification(
        rows + TEST_ROWS, 10, n_informative=6, n_clusters_per_class=4, flip_y=0.05, random_state=0
    )
    X /= X[:rows].std(axis=0)
    warnings.filterwarnings("ignore", "Tuning on a stratified subsample")
    model = SVC() if method == "svc" else SwarmSVC(random_state=0)
    start = time.process_time()
    model.fit(X[:rows], y[:rows])
    seconds = time.process_time() - start
    error = 100 * (1 - model.score(X[rows:], y[rows:]))
    return [seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, error]  # kB on Linux


def run(method: str, rows: int) -> list[float]:
    """Measure in a new process, so that the peak is this fit's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, method, rows).result()


def main() -> None:
    results, table = Results("svm_size"), []
    for rows in map(int, sys.argv[1:] or (500, 5000, 15_000, 50_000)):
        ours, theirs = (results.get(run, method, rows) for method in ("swarm", "svc"))
        pairs = (f"{a:.2f} / {b:.2f}" for a, b in zip(ours, theirs, strict=True))
        table.append([f"{rows:,}", f"{ours[0] / theirs[0]:.1f}", *pairs])
    print_table(["rows", "time over SVC's", "seconds", "peak GB", "test error %"], table)


if __name__ == "__main__":
    main()
