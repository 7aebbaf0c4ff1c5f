"""The earlier home of `Model` and `load_model`, which pickles name."""

from optuna_swarm.tabular import Model, load_model

__all__ = ["Model", "load_model"]
