"""Populations that search the whole cube, and their moves in mixed spaces."""
