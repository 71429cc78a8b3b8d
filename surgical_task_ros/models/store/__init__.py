"""A model as a self-contained directory, which can be moved and shared."""
