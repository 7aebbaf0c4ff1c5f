"""CLPSO-BFGS, PSO and APS samplers for Optuna."""
