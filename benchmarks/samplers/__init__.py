"""The samplers beside Optuna's and SciPy's."""
