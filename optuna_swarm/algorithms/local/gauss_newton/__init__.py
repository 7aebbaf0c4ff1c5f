"""Levenberg-Marquardt, for objectives that report their residuals."""
