"""The commands run and suggest: regret on measured yields beside TPE, and the time they take.

Name the parts to run, of yields, suggest, run and workers. Only the yields are kept in results/.
"""

from __future__ import annotations

import contextlib
import csv
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna

from benchmarks.common import Results, data_folder, print_table
from optuna_swarm import cli

BATCHES, BATCH, SEEDS = 10, 5, 100
TABLES = {"direct_arylation": (3, 4), "suzuki": ()}
"""The axes of each table that are ordered levels. The others are choices."""
TPE_OPTIONS = {
    "TPE": {"constant_liar": True, "multivariate": False},
    "multivariate TPE": {"constant_liar": True, "multivariate": True},
}
FLOATS = 5
PROBLEM = 'minimize = "y"\n[parameters]\nc = { choices = ["a", "b", "c"] }\n' + "".join(
    f"x{i} = {{ low = 0, high = 1 }}\n" for i in range(FLOATS)
)
BOWL = " + ".join(f"{i + 1} * ({{x{i}}} - 0.3)^2" for i in range(FLOATS))
PROGRAM = ["awk", f'BEGIN {{ printf "%.17g\\n", {BOWL} + ("{{c}}" != "b") }}']
REPEATS = 3


def shuffled_table(name: str, seed: int) -> np.ndarray:
    """Return the yields, with each choice's labels in an order that depends on the seed."""
    table, rng = np.load(data_folder() / f"spaces/{name}.npy"), np.random.default_rng(seed)
    for axis, size in enumerate(table.shape):
        if axis not in TABLES[name]:
            table = table.take(rng.permutation(size), axis)
    return table.astype(float)


def space_of(name: str, table: np.ndarray) -> dict[str, optuna.distributions.BaseDistribution]:
    return {
        f"x{axis}": optuna.distributions.IntDistribution(0, size - 1)
        if axis in TABLES[name]
        else optuna.distributions.CategoricalDistribution([f"c{i}" for i in range(size)])
        for axis, size in enumerate(table.shape)
    }


def look_up(table: np.ndarray, params: dict) -> float:
    return table[tuple(int(str(params[f"x{axis}"]).lstrip("c")) for axis in range(table.ndim))]


def regret(name: str, method: str, seed: int) -> float:
    table = shuffled_table(name, seed)
    search = with_suggest if method == "suggest" else with_tpe
    return table.max() - max(search(table, space_of(name, table), method, seed))


def with_suggest(table: np.ndarray, space: dict, method: str, seed: int) -> list[float]:
    lines = ['maximize = "yield"', "[parameters]"]
    for name, each in space.items():
        if hasattr(each, "choices"):
            lines.append(f"{name} = {{ choices = {list(each.choices)} }}")
        else:
            lines.append(f'{name} = {{ low = 0, high = {each.high}, type = "int" }}')
    yields = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("problem.toml").write_text("\n".join(lines))
        Path("runs.csv").write_text(",".join([*space, "yield"]) + "\n")
        for _ in range(BATCHES):
            out = io.StringIO()
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
                flags = ["--rows", str(BATCH), "--seed", str(seed)]
                assert cli.main(["suggest", "problem.toml", "runs.csv", *flags]) == 0
            with Path("runs.csv").open("a") as sheet:
                for row in csv.DictReader(out.getvalue().splitlines()):
                    yields.append(look_up(table, row))
                    print(*(row[name] for name in space), yields[-1], sep=",", file=sheet)
    return yields


def with_tpe(table: np.ndarray, space: dict, method: str, seed: int) -> list[float]:
    sampler = optuna.samplers.TPESampler(seed=seed, **TPE_OPTIONS[method])
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(BATCHES):
        for trial in [study.ask(space) for _ in range(BATCH)]:
            study.tell(trial, look_up(table, trial.params))
    return [trial.value for trial in study.trials]


def yields() -> None:
    results, rows = Results("commands"), []
    for name in TABLES:
        runs = {
            method: [results.get(regret, name, method, seed) for seed in range(SEEDS)]
            for method in ("suggest", *TPE_OPTIONS)
        }
        ours, *peers = (np.mean(each) for each in runs.values())
        cells = [f"{np.mean(r):.2f} ± {np.std(r, ddof=1) / SEEDS**0.5:.2f}" for r in runs.values()]
        rows.append([name, *cells, f"{ours / min(peers):.2f}"])
    print_table(["table", "suggest", *TPE_OPTIONS, "over the better TPE"], rows)


class Cost(NamedTuple):
    wall: float
    cpu: float


def cost_of(*command: object) -> Cost:
    """Run a process, and return its seconds. Those of the CPU include its children's."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def cost_of_command(*arguments: object) -> Cost:
    return cost_of(sys.executable, "-m", "optuna_swarm", *arguments)


def seconds(cost: np.ndarray, digits: int = 2) -> list[str]:
    return [f"{each:.{digits}f}" for each in cost]


def suggest(folder: Path) -> None:
    imports = [cost_of(sys.executable, "-c", "import optuna, pandas") for _ in range(REPEATS)]
    rows = [["import optuna, pandas", *seconds(np.median(imports, axis=0))]]
    for count in (100, 1000):
        rng, sheet = np.random.default_rng(0), folder / "runs.csv"
        lines = [",".join([*(f"x{i}" for i in range(FLOATS)), "c", "y"])]
        for x, c in zip(
            rng.random((count, FLOATS)).round(2), rng.choice([*"abc"], count), strict=True
        ):
            y = np.arange(1, FLOATS + 1) @ (x - 0.3) ** 2 + (c != "b") + rng.normal(0, 0.05)
            lines.append(",".join([*map(str, x), c, f"{y:.3f}"]))
        sheet.write_text("\n".join(lines))
        arguments = ["suggest", folder / "problem.toml", sheet, "--rows", 6]
        costs = [cost_of_command(*arguments) for _ in range(REPEATS)]
        rows.append([f"suggest, {count:,} rows", *seconds(np.median(costs, axis=0))])
    print_table(["work", "seconds", "CPU seconds"], rows)


def run_study(folder: Path, trials: int, workers: int, program: list[str]) -> tuple[Cost, float]:
    """Return the cost of the command, and the time from its first trial's start to its last end."""
    storage = f"sqlite:///{folder}/{trials}-{workers}.db"
    flags = ["--trials", trials, "--workers", workers, "--storage", storage, "--study-name", "it"]
    cost = cost_of_command("run", folder / "problem.toml", *flags, "--", *program)
    stored = optuna.load_study(study_name="it", storage=storage).trials
    span = max(trial.datetime_complete for trial in stored) - stored[0].datetime_start
    return cost, span.total_seconds()


def run(folder: Path) -> None:
    rows = []
    for trials in (100, 300):
        cost, span = run_study(folder, trials, 1, PROGRAM)
        rows.append([trials, *seconds(np.array([span, *cost]) / trials, 3)])
    print_table(
        ["trials", "seconds a trial", "with start and end", "CPU, with start and end"], rows
    )


def workers(folder: Path) -> None:
    program, rows, alone = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *PROGRAM], [], None
    for count in (1, 8):
        trials = 30 * count
        cost, span = run_study(folder, trials, count, program)
        rates = trials / np.array([span, cost.wall])
        alone = rates if alone is None else alone
        rows.append([count, trials, f"{rates[0]:.2f}", *seconds(rates / alone), f"{cost.cpu:.1f}"])
    header = ["workers", "trials", "trials a second", "over one worker", "with start and end"]
    print_table([*header, "CPU seconds"], rows)


def main() -> None:
    timings = {"suggest": suggest, "run": run, "workers": workers}
    for part in sys.argv[1:] or ["yields", *timings]:
        if part == "yields":
            yields()
            continue
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "problem.toml").write_text(PROBLEM)
            timings[part](Path(folder))


if __name__ == "__main__":
    main()
