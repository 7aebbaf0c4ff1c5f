"""What can be read from any study: when to stop a trial or the search, and what to take from it."""
