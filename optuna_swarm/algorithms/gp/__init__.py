"""Models of the objective, fitted to the stored trials."""
