"""The compiled form of a model, and its file."""
