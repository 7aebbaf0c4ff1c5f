"""What is true of rows whatever the model: their ranges, their dependence, and warnings."""
