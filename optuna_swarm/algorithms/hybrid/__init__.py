"""CLPSO-BFGS in three forms: the default allocator, the published method, and one for fronts."""
