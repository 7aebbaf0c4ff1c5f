"""Fitted models with given parameters, and what a model file keeps beside them."""
