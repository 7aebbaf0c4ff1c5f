"""Running several samplers on one objective, and what is said and drawn of the result."""
