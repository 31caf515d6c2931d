"""From linalg to dispatches, and from each dispatch to SPIR-V."""
