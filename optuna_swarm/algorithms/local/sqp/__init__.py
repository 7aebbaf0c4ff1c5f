"""Sequential quadratic programming, for studies with constraints or several objectives."""
