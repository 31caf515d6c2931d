"""Holds each of LiteRT's builtin ops to LiteRT's own kernel, on seeded random cases."""
