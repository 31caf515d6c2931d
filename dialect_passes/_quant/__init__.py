"""What quantization means: its parameters, its casts and its arithmetic."""
