"""The estimators that tune themselves, their stages, and the runner of those."""
