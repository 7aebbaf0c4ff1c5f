"""What an objective can report beside its value, and what is learnt from it."""
