"""The search algorithms: NumPy and SciPy only, on the unit cube, minimising."""
