"""CLPSO-BFGS: one driver, and the schedules that it can be given."""
