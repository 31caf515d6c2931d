"""Builds linalg at the current insertion point from values that, like ONNX's, know their sign."""
