"""The model file, and the model in it, which takes raw tables. Its predictor comes from above."""
