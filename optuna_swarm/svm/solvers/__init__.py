"""Quadratic programs and the linear algebra beneath them."""
