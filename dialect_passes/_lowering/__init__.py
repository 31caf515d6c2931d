"""Lowerings of the ops that other toolchains lower wrongly, or not at all."""
