"""The search for the members of an average, which both estimators share."""
