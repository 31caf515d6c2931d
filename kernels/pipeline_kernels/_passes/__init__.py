"""The `dispatches` phase: from one linalg function to one function per kernel."""
