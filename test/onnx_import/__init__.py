"""Tests of the ONNX front end, with the builders of the ONNX model zoo."""
