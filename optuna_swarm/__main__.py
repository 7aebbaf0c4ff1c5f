"""``python -m optuna_swarm`` is the ``optuna-swarm`` command."""

from optuna_swarm.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
