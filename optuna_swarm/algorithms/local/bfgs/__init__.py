"""BFGS, for objectives that report a value and perhaps its gradient."""
