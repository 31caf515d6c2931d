"""Builds linalg at the current insertion point from values that, like a framework's, know their sign."""
