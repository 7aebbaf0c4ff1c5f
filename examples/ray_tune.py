"""Let Ray Tune run the trials that the sampler places: ``pip install "ray[tune]"``.

Give ``ray.init`` a cluster's address to use more than this machine. Even with usage statistics off,
Ray asks the clouds' metadata servers where it runs, unless ~/ray_bootstrap_config.yaml exists.
"""

import os
from pathlib import Path

import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from optuna_swarm import CLPSOBFGSSampler


def objective(config: dict[str, float]) -> dict[str, float]:
    return {"loss": (config["x"] - 1) ** 2 + (config["y"] + 2) ** 2}


if __name__ == "__main__":
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(address="local", num_cpus=2, include_dashboard=False)
    tuner = tune.Tuner(
        objective,
        param_space={"x": tune.uniform(-5, 5), "y": tune.uniform(-5, 5)},
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(sampler=CLPSOBFGSSampler(seed=0)),
            metric="loss",
            mode="min",
            num_samples=24,
            max_concurrent_trials=2,  # or Ray would ask for all trials before it tells any
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(Path("ray_results").absolute()), verbose=0),
    )
    best = tuner.fit().get_best_result()
    print(f"best loss {best.metrics['loss']:.4f} at {best.config}")
    ray.shutdown()
