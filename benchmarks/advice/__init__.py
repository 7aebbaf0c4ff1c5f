"""Tuning by time spent, and what can be read from a study."""
