"""What the front ends share: entry points, shapes from the user, and the legality gate."""
