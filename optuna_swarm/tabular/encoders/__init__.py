"""What is made of each kind of column."""
