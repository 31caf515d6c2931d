"""How each engine is driven: a function loads a job, and returns a call from host memory to host memory."""
