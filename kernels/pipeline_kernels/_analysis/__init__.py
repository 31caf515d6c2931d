"""Read-only views of linalg IR: which element an op reads, and what it computes from it."""
