"""Kernels behind one interface. Nothing outside this package knows their formulas."""
