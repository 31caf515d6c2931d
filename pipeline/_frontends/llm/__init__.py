"""Language models from GGUF and from Hugging Face, built as linalg without PyTorch.

A reader makes a `Checkpoint` of the files, and `decoder` builds the architecture that all families share.
"""
