"""Text in and out of a compiled language model."""
