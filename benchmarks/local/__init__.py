"""Constraints, curve fits and inexact objectives, beside SciPy."""
