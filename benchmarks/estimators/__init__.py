"""SwarmSVC and SwarmSVR beside boosting and grid search."""
