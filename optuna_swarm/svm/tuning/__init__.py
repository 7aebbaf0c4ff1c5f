"""The estimators that tune themselves. `base.TunedEstimator.fit` shows the course of a fit."""
