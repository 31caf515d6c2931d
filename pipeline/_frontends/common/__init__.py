"""What the front ends share: entry points, the user's shapes, and the last steps of an import."""
