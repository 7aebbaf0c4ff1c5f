"""What a study optimises, and the mark by which it is recognised."""
